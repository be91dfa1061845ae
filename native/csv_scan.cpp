#include "csv_scan.h"

namespace feedframe {
namespace {

// Finds one byte value again and again, looking at each byte once, so a file without it costs one memchr.
class Finder {
 public:
  Finder(Bytes bytes, int wanted) : bytes_(bytes), wanted_(wanted), next_(wanted < 0 ? bytes.size() : SIZE_MAX) {}

  // The first one at or after `at`, or the size. `at` never goes back.
  size_t from(size_t at) {
    if (next_ == SIZE_MAX || next_ < at) {
      auto* found = static_cast<const uint8_t*>(std::memchr(bytes_.data() + at, wanted_, bytes_.size() - at));
      next_ = found ? found - bytes_.data() : bytes_.size();
    }
    return next_;
  }

 private:
  Bytes bytes_;
  int wanted_;
  size_t next_;
};

// How many of `mark` come just before `at`.
size_t run_before(Bytes bytes, size_t record, size_t at, int mark) {
  size_t first = at;
  while (first > record && bytes[first - 1] == mark) --first;
  return at - first;
}

bool starts_field(Bytes bytes, size_t record, size_t at, const Dialect& dialect) {
  while (dialect.trim && at > record && bytes[at - 1] == ' ' && dialect.delimiter != ' ') --at;
  if (at == record) return true;
  if (dialect.repeat == 1) [[likely]]
    return bytes[at - 1] == dialect.delimiter;
  if (dialect.repeat == Dialect::kBlanks) return is_space_or_tab(bytes[at - 1]);
  size_t run = run_before(bytes, record, at, dialect.delimiter);
  return run && run % dialect.repeat == 0;
}

bool is_blank(Bytes line, const Dialect& dialect) {
  return std::ranges::all_of(line, [&](uint8_t c) {
    return is_space_or_tab(c) && (c != dialect.delimiter || dialect.repeat == Dialect::kBlanks);
  });
}

bool is_empty_row(Bytes line, const Dialect& dialect) {
  return std::ranges::all_of(line, [&](uint8_t c) { return c == ' ' || c == dialect.delimiter; });
}

}  // namespace

void find_csv_rows(Bytes bytes, size_t start, bool final, const Dialect& dialect, Spans& spans) {
  const size_t size = bytes.size();
  Finder line_feeds(bytes, '\n'), returns(bytes, '\r'), quotes(bytes, dialect.quote);
  while (start < size) {
    bool comment = bytes[start] == dialect.comment;
    size_t at = start, end;
    while (true) {
      end = std::min(line_feeds.from(at), returns.from(at));
      size_t quote = quotes.from(at);
      if (comment || quote >= end) break;
      at = quote + 1;
      if (!starts_field(bytes, start, quote, dialect)) continue;
      auto is_escaped = [&] { return dialect.escape >= 0 && run_before(bytes, quote, at - 1, dialect.escape) % 2; };
      do at = std::min(quotes.from(at) + 1, size);
      while (at < size && (is_escaped() || (bytes[at] == dialect.quote && ++at)));
    }
    if (end == size && !final) break;
    Bytes line = bytes.subspan(start, end - start);
    if (!comment && !is_blank(line, dialect) && !(dialect.skip_empty_rows && is_empty_row(line, dialect))) {
      spans.add(start, end);
    }
    start = std::min(end + 1, size);  // the LF of a CRLF is then a blank line
  }
  spans.consumed = start;
}

}  // namespace feedframe
