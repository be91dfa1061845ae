#include "csv_decode.h"

#include <cmath>

#include "numbers.h"

namespace feedframe {
namespace {

using Text = std::string_view;

bool is_digit(char c) { return static_cast<unsigned>(c - '0') < 10; }

Text trimmed(Text text) {
  while (!text.empty() && is_space_or_tab(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space_or_tab(text.back())) text.remove_suffix(1);
  return text;
}

bool is_among(Text text, const std::vector<std::string>& words) {
  return std::ranges::find(words, text) != words.end();
}

bool is_unusual(const Dialect& dialect) { return dialect.escape >= 0 || dialect.repeat != 1; }

// The fields of one record. A field's text lasts until the next is taken.
template <bool kUnusual>
class Fields {
 public:
  Fields(Bytes record, const Dialect& dialect, std::string& scratch)
      : at(as_text(record).data()), end(at + record.size()), dialect_(dialect), scratch_(scratch) {
    if (kUnusual && dialect.repeat == Dialect::kBlanks) at = std::find_if_not(at, end, is_space_or_tab);
  }

  const char *at, *const end;
  bool done = false, quoted = false;

  bool ends_field(const char* place) const { return place == end || *place == static_cast<char>(dialect_.delimiter); }
  void finish_at(const char* place) {
    done = place == end;
    at = place + !done;
  }

  Text take() {
    while (dialect_.trim && !ends_field(at) && *at == ' ') ++at;
    quoted = at < end && static_cast<uint8_t>(*at) == dialect_.quote;
    if (kUnusual) return take_unusual();
    return quoted ? take_quoted() : take_plain();
  }

 private:
  Text take_plain() {
    const char *start = at, *stop = at;
    while (!ends_field(stop)) ++stop;
    finish_at(stop);
    while (dialect_.trim && stop > start && stop[-1] == ' ') --stop;
    return {start, stop};
  }

  Text take_quoted() {
    scratch_.clear();
    for (++at;; ++at) {
      auto* quote = static_cast<const char*>(std::memchr(at, dialect_.quote, end - at));
      if (!quote) throw Fault{"quote"};
      scratch_.append(at, quote);
      at = quote + 1;
      if (at == end || *at != *quote) break;
      scratch_.push_back(*quote);
    }
    Text rest = take_plain();
    return rest.empty() ? Text(scratch_) : merged(rest);
  }

  // With text that follows the closing quote.
  [[gnu::noinline]] Text merged(Text rest) {
    // On a later line, a stray quote has swallowed the rows in between.
    if (scratch_.find_first_of("\r\n") != Text::npos) throw Fault{"quote"};
    if (dialect_.escape == Dialect::kUnknown && scratch_.ends_with('\\')) throw Fault{"escape"};
    if (!dialect_.merges && !trimmed(rest).empty()) throw Fault{"merge"};
    return scratch_.append(rest);
  }

  // Escapes and long delimiters are kept apart, so that other files do not pay for them.
  [[gnu::noinline]] Text take_unusual() {
    auto is = [&](const char* place, int mark) { return place < end && static_cast<uint8_t>(*place) == mark; };
    scratch_.clear();
    if (quoted) {
      for (++at; !is(at, dialect_.quote) || is(at + 1, dialect_.quote); scratch_.push_back(*at++)) {
        if (at == end) throw Fault{"quote"};
        bool escapes = is(at, dialect_.escape) && (is(at + 1, dialect_.quote) || is(at + 1, dialect_.escape));
        at += escapes || is(at, dialect_.quote);
      }
      ++at;
    }
    const char *start = at, *stop;
    if (dialect_.repeat == Dialect::kBlanks) {
      stop = std::find_if(at, end, is_space_or_tab);
      at = std::find_if_not(stop, end, is_space_or_tab);
      done = at == end;
    } else {
      stop = std::search_n(at, end, dialect_.repeat, static_cast<char>(dialect_.delimiter));
      done = stop == end;
      at = done ? end : stop + dialect_.repeat;
    }
    while (dialect_.trim && stop > start && stop[-1] == ' ') --stop;
    if (quoted) return start == stop ? Text(scratch_) : merged({start, stop});
    // Outside quotes Spark escapes nothing and writes no quote, while Python's csv module escapes the quote.
    for (; start < stop; scratch_.push_back(*start++)) {
      start += is(start, dialect_.escape) && start + 1 < stop && is(start + 1, dialect_.quote);
    }
    return scratch_;
  }

  const Dialect& dialect_;
  std::string& scratch_;
};

// Rewrites a number as from_chars reads it. Empty if the thousands marks or the decimal mark are out of place.
Text respelled(Text text, const Spelling& spelling, std::string& scratch) {
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  if (spelling.decimal == '.' && spelling.thousands < 0) return text;
  scratch.clear();
  bool fraction = false;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t c = text[i];
    if (c == spelling.thousands) {
      size_t digits = 0;
      while (i + 1 + digits < text.size() && is_digit(text[i + 1 + digits])) ++digits;
      if (fraction || i == 0 || !is_digit(text[i - 1]) || digits != 3) return {};
    } else if (c == spelling.decimal) {
      fraction = true;
      scratch.push_back('.');
    } else if (c == '.') {
      return {};
    } else {
      scratch.push_back(c);
    }
  }
  return scratch;
}

bool parse_truth(Text text, uint8_t& value) {
  auto spells = [&](Text word) { return std::ranges::equal(text, word, [](char a, char b) { return (a | 32) == b; }); };
  value = spells("true");
  return value || spells("false");
}

bool is_zero_padded(Text text) { return text.size() > 1 && text[0] == '0' && is_digit(text[1]); }

bool is_integer(Text number) { return std::ranges::all_of(number.substr(number[0] == '-'), is_digit); }

// Whether `number`, which reads as `value`, is an integer that has lost digits. Round ones, such as 1e30 written out,
// are amounts and not ids.
bool is_rounded_integer(Text number, double value) {
  if (std::abs(value) < 0x1p53 || !is_integer(number)) return false;
  number.remove_prefix(number[0] == '-');
  uint64_t exact;
  if (number.find_last_not_of('0') < 15) return false;
  return !parse(number, exact) || std::abs(value) >= 0x1p64 || static_cast<uint64_t>(std::abs(value)) != exact;
}

constexpr double kPowersOfTen[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

constexpr double kSigns[] = {1, -1};  // looked up, since a branch on the sign would be mispredicted
constexpr uint64_t kEachByte = 0x0101010101010101;

// In both, `word` is text less '0' in each byte. This sets the top bit of the first byte that is no digit, and of any
// later ones.
uint64_t non_digits(uint64_t word) { return ((word + 0x76 * kEachByte) | word) & 0x80 * kEachByte; }

uint64_t value_of_digits(uint64_t word) {
  word = (word * (10 << 8 | 1) >> 8) & 0x00ff00ff00ff00ff;
  word = (word * (100 << 16 | 1) >> 16) & 0x0000ffff0000ffff;
  return word * (10000ull << 32 | 1) >> 32;
}

class Decoder {
 public:
  // Where a field's number goes. Its type is kText if it is not read as one.
  struct Place {
    FieldType type;
    uint8_t* values;
  };
  // What is known of a layout before its rows.
  struct Route {
    std::vector<Place> places;  // for each field, and one more that is kText
    std::vector<int> absent;    // the columns that its files lack
  };

  Decoder(const Records& records, const std::vector<FieldType>& types, const Spelling& spelling,
          std::vector<Column>& columns)
      : types_(types), spelling_(spelling), columns_(columns), rows_(records.size()), limit_(records.limit()) {
    columns.resize(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i] == FieldType::kText) {
        columns[i].text_offsets.push(0);
      } else {
        columns[i].values.grow(rows_ * item_bytes(types[i]));
      }
    }
    // A word for "missing" that looks like a number has to be compared before the number is read.
    quick_ =
        std::ranges::none_of(spelling.nulls, [](Text word) { return word.find_first_of("0123456789") != Text::npos; });
  }

  Route route_of(const Layout& layout) const {
    const bool quick = quick_ && layout.dialect.delimiter != spelling_.decimal && layout.dialect.repeat == 1;
    Route route;
    std::vector<bool> present(types_.size());
    for (int column : layout.columns) {
      if (column >= 0) present.at(column) = true;
      const FieldType type = quick && column >= 0 ? types_[column] : FieldType::kText;
      const bool usual = type != FieldType::kText && type != FieldType::kBool && type != FieldType::kUint64;
      route.places.push_back(usual ? Place{type, columns_[column].values.data()} : Place{FieldType::kText, nullptr});
    }
    route.places.push_back({FieldType::kText, nullptr});
    for (size_t i = 0; i < types_.size(); ++i) {
      if (!present[i]) route.absent.push_back(i);
    }
    return route;
  }

  template <bool kUnusual>
  void decode(size_t row, Bytes record, const Layout& layout, const Route& route) {
    if (is_header(as_text(record), layout)) [[unlikely]]
      throw Fault{"header"};
    Fields<kUnusual> fields(record, layout.dialect, field_scratch_);
    const bool has_room = limit_ - (record.data() + record.size()) >= 8;  // for loading whole words
    for (size_t i = 0; i < layout.columns.size(); ++i) {
      if (route.places[i].type != FieldType::kText && has_room && !fields.done) {
        i += add_usual_numbers(&route.places[i], row, fields, layout.dialect.delimiter);
        if (i == layout.columns.size()) break;
      }
      const int column = layout.columns[i];
      if (fields.done) {
        if (column != Layout::kSpare) wrong_count(record, layout);
      } else if (column < 0) {
        if (!fields.take().empty() && column == Layout::kSpare) wrong_count(record, layout);
      } else {
        Text text = fields.take();
        add_field(column, row, text, fields.quoted && !layout.dialect.all_quoted);
      }
    }
    if (!fields.done) wrong_count(record, layout);
    for (int column : route.absent) add_null(column, row);
  }

 private:
  static size_t item_bytes(FieldType type) {
    return type == FieldType::kBool ? 1 : type == FieldType::kFloat32 ? 4 : 8;
  }

  // As joining files leaves it, with or without a byte order mark.
  static bool is_header(Text record, const Layout& layout) {
    if (record.starts_with("\xef\xbb\xbf")) record.remove_prefix(3);
    return record == layout.header && !record.empty();
  }

  [[noreturn]] static void wrong_count(Bytes record, const Layout& layout) {
    throw Fault{"fields", std::to_string(csv_fields(record, layout.dialect).size())};
  }

  template <class T>
  bool store(int column, size_t row, T value) {
    reinterpret_cast<T*>(columns_[column].values.data())[row] = value;
    return true;
  }

  static uint64_t word_at(const char* at) { return load<uint64_t>(reinterpret_cast<const uint8_t*>(at)); }

  struct Number {
    uint64_t digits = 0;
    size_t count = 0, places = 0;  // of all digits, and of those after the decimal mark
    bool has_mark = false;
  };

  // One to eight characters, read at once and with no branch on how many. The count is 0 if they are no number.
  Number short_number(const char* at, size_t size) const {
    const uint64_t word = (word_at(at) ^ '0' * kEachByte) << (64 - 8 * size), others = non_digits(word);
    if (!others) return {value_of_digits(word), size};
    const size_t places = 7 - std::countr_zero(others) / 8;
    if ((others & (others - 1)) || static_cast<uint8_t>(at[size - 1 - places]) != spelling_.decimal) return {};
    const uint64_t whole = word & ((others >> 7) - 1), fraction = word & -(others << 1);
    return {value_of_digits(whole << 8 | fraction), size - 1, places, true};
  }

  // Adds digits to `value` and returns where they end.
  static const char* read_digits(const char* at, const char* end, uint64_t& value) {
    const uint64_t word = word_at(at) ^ '0' * kEachByte;
    const size_t count = std::min<size_t>(std::countr_zero(non_digits(word)) / 8, end - at);
    if (count == 0) return at;
    value = value * static_cast<int64_t>(kPowersOfTen[count]) + value_of_digits(word << (64 - 8 * count));
    if (at += count; count < 8) return at;
    for (; at < end && is_digit(*at); ++at) value = value * 10 + (*at - '0');
    return at;
  }

  // Moves `at` past it.
  Number long_number(const char*& at, const char* end) const {
    Number number;
    const char* first = at;
    at = read_digits(at, end, number.digits);
    if (at < end && *at == static_cast<char>(spelling_.decimal)) {
      const char* fraction = at + 1;
      at = read_digits(fraction, end, number.digits);
      number.places = at - fraction, number.has_mark = true;
    }
    number.count = at - first - number.has_mark;
    return number;
  }

  // False unless the digits are few enough for one exact division.
  static bool store_exactly(const Place& place, size_t row, Number number, bool negative) {
    const int64_t digits = number.digits;
    if (place.type == FieldType::kInt64 || place.type == FieldType::kPlainInt64) {
      if (number.has_mark || number.count > 18) return false;
      reinterpret_cast<int64_t*>(place.values)[row] = negative ? -digits : digits;
    } else if (place.type == FieldType::kFloat32) {
      if (number.count > 7) return false;
      reinterpret_cast<float*>(place.values)[row] =
          digits / static_cast<float>(kPowersOfTen[number.places] * kSigns[negative]);
    } else {
      if (number.count > 15) return false;
      reinterpret_cast<double*>(place.values)[row] = digits / (kPowersOfTen[number.places] * kSigns[negative]);
    }
    return true;
  }

  // Takes fields while they are plain digits with an optional sign and fraction, and returns how many.
  // A short field's end is found apart from its value, so that the next one need not wait for that.
  [[gnu::noinline]] size_t add_usual_numbers(const Place* places, size_t row, auto& fields, uint8_t delimiter) const {
    const char *at = fields.at, *const end = fields.end;
    const Place* place = places;
    for (; place->type != FieldType::kText && at < end; ++place) {
      const uint64_t apart = word_at(at) ^ delimiter * kEachByte;
      const uint64_t delimiters = (apart - kEachByte) & ~apart & 0x80 * kEachByte;
      const bool negative = *at == '-';
      const char *first = at + negative, *stop = std::min(at + std::countr_zero(delimiters) / 8, end);
      if (stop <= first || !is_digit(first[0]) || ((first[0] == '0') & is_digit(first[1]))) break;
      Number number;
      if (delimiters || stop == end) [[likely]] {
        number = short_number(first, stop - first);
      } else if (number = long_number(stop = first, end); !fields.ends_field(stop)) {
        break;
      }
      if (!number.count || !store_exactly(*place, row, number, negative)) break;
      at = stop + 1;
    }
    if (place != places) fields.finish_at(at - 1);
    return place - places;
  }

  [[gnu::noinline]] void add_field(int column, size_t row, Text text, bool quoted) {
    if (types_[column] == FieldType::kText) {
      if ((text.empty() && !quoted) || is_among(text, spelling_.nulls)) return add_null(column, row);
      return columns_[column].add_text({reinterpret_cast<const uint8_t*>(text.data()), text.size()});
    }
    text = trimmed(text);
    if (text.empty() || is_among(text, spelling_.nulls)) return add_null(column, row);
    if (add_number(column, row, text)) return;
    if (is_among(text, spelling_.number_nulls)) return add_null(column, row);
    throw Fault{"value", std::string(text.substr(0, 200)), column};
  }

  template <class T>
  bool add_parsed(int column, size_t row, Text text) {
    T value;
    return parse(respelled(text, spelling_, number_scratch_), value) && store(column, row, value);
  }

  bool add_number(int column, size_t row, Text text) {
    switch (types_[column]) {
      case FieldType::kPlainInt64:
        return !is_zero_padded(text) && add_parsed<int64_t>(column, row, text);
      case FieldType::kInt64:
        return add_parsed<int64_t>(column, row, text);
      case FieldType::kUint64:
        return add_parsed<uint64_t>(column, row, text);
      case FieldType::kFloat32:
        return add_parsed<float>(column, row, text);
      case FieldType::kFloat64:
        return add_parsed<double>(column, row, text);
      case FieldType::kPlainFloat64: {
        Text number = respelled(text, spelling_, number_scratch_);
        double value;
        return parse(number, value) && !is_zero_padded(number) && !is_rounded_integer(number, value) &&
               store(column, row, value);
      }
      default:
        uint8_t truth;
        if (text == "0" || text == "1") return store<uint8_t>(column, row, text == "1");
        return parse_truth(text, truth) && store(column, row, truth);
    }
  }

  void add_null(int column, size_t row) {
    columns_[column].set_null(row, rows_);
    if (types_[column] == FieldType::kText) return columns_[column].add_text({});
    size_t size = item_bytes(types_[column]);
    std::memset(&columns_[column].values[row * size], 0, size);
  }

  const std::vector<FieldType>& types_;
  const Spelling& spelling_;
  std::vector<Column>& columns_;
  const size_t rows_;
  const uint8_t* const limit_;
  bool quick_;
  std::string field_scratch_, number_scratch_;
};

FieldClass classify(Text text, const Spelling& spelling, std::string& scratch) {
  text = trimmed(text);
  if (text.empty()) return kNull;
  Text number = respelled(text, spelling, scratch);
  int64_t integer;
  double real;
  uint8_t truth;
  if (parse(number, integer)) return is_zero_padded(number) ? kZeroPadded : kInteger;
  if (parse(number, real)) {
    return is_zero_padded(number) ? kZeroPadded : is_integer(number) ? kHugeInteger : kReal;
  }
  if (parse_truth(text, truth)) return kTruth;
  return is_among(text, spelling.number_nulls) ? kNullWord : kWord;
}

}  // namespace

Decoded decode_csv(const Records& records, const std::vector<Layout>& layouts, Int64s layout_of,
                   const std::vector<FieldType>& types, const Spelling& spelling, bool all_faults) {
  Decoded out;
  Decoder decoder(records, types, spelling, out.columns);
  std::vector<Decoder::Route> routes;
  for (const Layout& layout : layouts) routes.push_back(decoder.route_of(layout));
  out.faults = for_each_record(records, all_faults, [&](size_t row, Bytes record) {
    size_t layout = row < layout_of.size() ? layout_of[row] : 0;
    if (is_unusual(layouts.at(layout).dialect)) [[unlikely]]
      return decoder.decode<true>(row, record, layouts[layout], routes[layout]);
    decoder.decode<false>(row, record, layouts[layout], routes[layout]);
  });
  return out;
}

Buffer<uint8_t> classify_fields(Bytes text, Int64s offsets, const Spelling& spelling) {
  Buffer<uint8_t> classes;
  std::string scratch;
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    classes.push(classify(as_text(slice(text, offsets[i], offsets[i + 1])), spelling, scratch));
  }
  return classes;
}

std::vector<std::string> csv_fields(Bytes record, const Dialect& dialect) {
  std::vector<std::string> texts;
  std::string scratch;
  auto take_all = [&](auto fields) {
    while (!fields.done) texts.emplace_back(fields.take());
  };
  is_unusual(dialect) ? take_all(Fields<true>(record, dialect, scratch))
                      : take_all(Fields<false>(record, dialect, scratch));
  return texts;
}

}  // namespace feedframe
