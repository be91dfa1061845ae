// Reading JSON's tokens. It takes what Python's json module takes, NaN and Infinity included, and throws a Fault
// "syntax" for anything else. Bytes that are not UTF-8 pass through.
#pragma once

#include "bytes.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace feedframe::json {

inline bool is_space(uint8_t c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
inline bool is_digit(uint8_t c) { return c >= '0' && c <= '9'; }

// The first quote, backslash or control character, or `end`. With `out`, which must have room for `end - at` bytes,
// those before it are copied there.
inline const uint8_t* plain_end(const uint8_t* at, const uint8_t* end, uint8_t* out = nullptr) {
#ifdef __SSE2__
  for (; end - at >= 16; at += 16) {
    __m128i block = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
    if (out) _mm_storeu_si128(reinterpret_cast<__m128i*>(out), block), out += 16;
    __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(block, _mm_set1_epi8('"')), _mm_cmpeq_epi8(block, _mm_set1_epi8('\\')));
    __m128i controls = _mm_cmpeq_epi8(_mm_min_epu8(block, _mm_set1_epi8(31)), block);
    if (unsigned found = _mm_movemask_epi8(_mm_or_si128(marks, controls))) return at + std::countr_zero(found);
  }
#else
  for (constexpr uint64_t ones = 0x0101010101010101; end - at >= 8; at += 8) {
    uint64_t word = load<uint64_t>(at);
    if (out) std::memcpy(out, at, 8), out += 8;
    uint64_t below = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) | (word - ones * 32);
    if (uint64_t found = below & ~word & ones * 128) return at + std::countr_zero(found) / 8;
  }
#endif
  for (; at < end && *at != '"' && *at != '\\' && *at >= 32; ++at) {
    if (out) *out++ = *at;
  }
  return at;
}

struct Number {
  std::string_view text;
  bool whole;  // written without a point or an exponent
};

// How Spark writes the floats that JSON lacks, in quotes.
inline bool is_not_finite(std::string_view text) { return text == "NaN" || text == "Infinity" || text == "-Infinity"; }

class Cursor {
 public:
  explicit Cursor(Bytes text) : at_(text.data()), end_(text.data() + text.size()) {}

  bool met_lone_surrogate = false;

  [[noreturn]] static void fail() { throw Fault{"syntax"}; }

  // The next byte that is not a space, or 0 at the end.
  uint8_t peek() {
    while (at_ < end_ && is_space(*at_)) ++at_;
    return at_ < end_ ? *at_ : 0;
  }
  bool at_end() { return peek(), at_ == end_; }
  bool take(uint8_t mark) { return peek() == mark && ++at_; }
  bool take(std::string_view word) {
    return peek() == static_cast<uint8_t>(word[0]) && as_text({at_, end_}).starts_with(word) && (at_ += word.size());
  }

  // Calls visit(key) with the cursor at each value, which it must pass. The key lasts until another string is read.
  template <class Visit>
  void members(Buffer<uint8_t>& scratch, Visit visit) {
    expect('{');
    if (take('}')) return;
    do {
      std::string_view key = string(scratch);
      expect(':');
      visit(key);
    } while (take(','));
    expect('}');
  }

  template <class Visit>
  void items(Visit visit) {
    expect('[');
    if (take(']')) return;
    do visit();
    while (take(','));
    expect(']');
  }

  // A lone surrogate has no UTF-8. It becomes U+FFFD, unless it is kept as Python's "surrogatepass" would.
  void append_string(Buffer<uint8_t>& to, bool keep_surrogates = false) {
    expect('"');
    uint8_t *const first = to.reserve(end_ - at_), *out = first;  // no escape is shorter than what it stands for
    while (true) {
      const uint8_t* stop = plain_end(at_, end_, out);
      out += stop - at_;
      if (closes_string(stop)) break;
      uint32_t code = escape();
      if (code >> 11 == 0xD800 >> 11 && !keep_surrogates) code = 0xFFFD, met_lone_surrogate = true;
      int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
      *out++ = more ? (0xFF80 >> more) | code >> 6 * more : code;
      while (more--) *out++ = 0x80 | (code >> 6 * more & 63);
    }
    to.grow(out - first);
  }

  std::string_view string(Buffer<uint8_t>& scratch) {
    if (peek() != '"') fail();
    if (const uint8_t *first = at_ + 1, *stop = plain_end(first, end_); stop < end_ && *stop == '"') {
      at_ = stop + 1;
      return as_text({first, stop});
    }
    scratch.clear();
    append_string(scratch);
    return as_text({scratch.data(), scratch.size()});
  }

  // Its text is empty if there is no number here.
  Number number() {
    peek();
    const uint8_t *first = at_, *at = first;
    auto has = [&](char a, char b) { return at < end_ && (*at == a || *at == b) && ++at; };
    auto digits = [&] {
      const uint8_t* from = at;
      while (at < end_ && is_digit(*at)) ++at;
      return at > from;
    };
    has('-', '-');
    if (!has('0', '0') && !digits()) {
      take("NaN") || take("Infinity") || take("-Infinity");
      return {as_text({first, at_}), false};
    }
    const uint8_t* whole_end = at_ = at;
    if (has('.', '.') && digits()) at_ = at;
    if (at = at_; has('e', 'E') && (has('+', '-'), digits())) at_ = at;
    return {as_text({first, at_}), at_ == whole_end};
  }

  // Passes a value of any depth, and gives its text.
  Bytes skip() {
    peek();
    const uint8_t* first = at_;
    std::string closers;
    do {
      if (!closers.empty() && closers.back() == '}') skip_string(), expect(':');
      if (uint8_t c = peek(); c == '{' || c == '[') {
        if (++at_; !take(c + 2)) {  // in ASCII, each closer is two after its opener
          closers.push_back(c + 2);
          continue;
        }
      } else if (c == '"') {
        skip_string();
      } else if (number().text.empty() && !take("null") && !take("true") && !take("false")) {
        fail();
      }
      for (; !closers.empty() && !take(','); closers.pop_back()) expect(closers.back());
    } while (!closers.empty());
    return {first, at_};
  }

 private:
  void expect(uint8_t mark) {
    if (!take(mark)) fail();
  }

  // Passes the quote or the backslash at `stop`.
  bool closes_string(const uint8_t* stop) {
    if (stop == end_ || *stop < 32) fail();
    at_ = stop + 1;
    return *stop == '"';
  }

  void skip_string() {
    expect('"');
    while (!closes_string(plain_end(at_, end_))) escape();
  }

  // The code point that follows a backslash.
  uint32_t escape() {
    switch (uint8_t c = at_ < end_ ? *at_++ : 0) {
      case '"':
      case '\\':
      case '/':
        return c;
      case 'b':
        return '\b';
      case 'f':
        return '\f';
      case 'n':
        return '\n';
      case 'r':
        return '\r';
      case 't':
        return '\t';
      case 'u':
        break;
      default:
        fail();
    }
    uint32_t code = hex(at_);
    at_ += 4;
    if (code >> 10 != 0xD800 >> 10 || !as_text({at_, end_}).starts_with("\\u")) return code;
    uint32_t low = hex(at_ + 2);
    if (low >> 10 != 0xDC00 >> 10) return code;
    at_ += 6;
    return 0x10000 + ((code & 1023) << 10 | (low & 1023));
  }

  uint32_t hex(const uint8_t* at) const {
    if (end_ - at < 4) fail();
    uint32_t code = 0;
    for (uint8_t c : Bytes{at, 4}) {
      if (!is_digit(c) && ((c | 32) < 'a' || (c | 32) > 'f')) fail();
      code = code << 4 | ((c & 15) + 9 * (c >> 6));
    }
    return code;
  }

  const uint8_t *at_, *end_;
};

// A cursor at the object that a row must be. Files that were joined may have a BOM before any.
inline Cursor open_row(Bytes record) {
  Cursor in(record);
  in.take("\xEF\xBB\xBF");
  if (in.peek() == '{') return in;
  in.skip();
  throw Fault{in.at_end() ? "not_object" : "syntax"};
}

}  // namespace feedframe::json
