#include "tar.h"

#include <charconv>
#include <optional>
#include <unordered_map>

namespace feedframe::tar {
namespace {

using Text = std::string_view;

constexpr size_t kBlock = 512;
constexpr uint64_t kMostSize = uint64_t{1} << 62;  // so that no sum overflows

size_t padded(size_t size) { return (size + kBlock - 1) / kBlock * kBlock; }
Text until_nul(Text text) { return text.substr(0, text.find('\0')); }
bool is_zero(Text text) { return text.find_first_not_of('\0') == Text::npos; }

Text trimmed(Text text) {
  size_t first = text.find_first_not_of(" \t\r\n");
  return first == Text::npos ? Text() : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

std::optional<uint64_t> digits(Text text, int base) {
  uint64_t value = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size() || value >= kMostSize) return {};
  return value;
}

// Octal, or base 256 after a first byte of 0x80.
std::optional<uint64_t> number(Text field) {
  if (field[0] != '\x80') return (field = trimmed(until_nul(field))).empty() ? 0 : digits(field, 8);
  uint64_t value = 0;
  for (uint8_t byte : field.substr(1)) {
    if (value >= kMostSize >> 8) return {};
    value = value << 8 | byte;
  }
  return value;
}

// What extended headers say of the member after them.
struct Extended {
  std::optional<Text> name;
  std::optional<uint64_t> size;
  bool is_sparse = false;

  // Lines of "length key=value\n". False if they are malformed.
  bool add_pax(Text text) {
    while (!text.empty() && text[0]) {
      size_t space = text.substr(0, 21).find(' ');
      uint64_t length = space == Text::npos ? 0 : digits(text.substr(0, space), 10).value_or(0);
      if (!length || length < space + 3 || length > text.size() || text[length - 1] != '\n') return false;
      Text line = text.substr(space + 1, length - space - 2);
      size_t equals = line.find('=');
      if (equals == Text::npos) return false;
      Text key = line.substr(0, equals), value = line.substr(equals + 1);
      if (!value.empty() && (key == "GNU.sparse.name" || (key == "path" && !(is_sparse && name)))) name = value;
      if (!value.empty() && key == "size" && !(size = digits(value, 10))) return false;
      is_sparse |= key.starts_with("GNU.sparse.");
      text.remove_prefix(length);
    }
    return true;
  }
};

// One step through an archive: a member with all its headers, or a block that is none. Its views may be of itself.
class Entry {
 public:
  enum Kind { kFile, kLink, kPartial, kOther, kZeros, kDamage, kUnfinished };

  Kind kind = kUnfinished;  // that is, its headers are. Its data is whole only if `end` is within the bytes
  size_t end = 0;
  Text name, data, key;  // the key is empty unless it is a part of a sample
  std::string extension;
  bool may_be_shortened = false;  // its name looks like the stand-in for one in an extended header

  Entry() = default;
  Entry(const Entry&) = delete;

  void read(Text bytes, size_t start) {
    key = {};
    kind = read_headers(bytes, start);
    if (kind <= kPartial) split_name();
  }

 private:
  Kind read_headers(Text bytes, size_t start) {
    Extended extended;
    for (size_t at = start;; at = end) {
      Text header = bytes.substr(at, kBlock);
      end = at + kBlock;
      if (at == start && is_zero(header)) return kZeros;
      if (header.size() < kBlock) return kUnfinished;
      auto size = number(header.substr(124, 12));
      if (!size || !is_header(as_bytes(header))) return kDamage;
      char type = header[156];
      if (Text("xXgLK").find(type) == Text::npos) return read_member(bytes, header, *size, extended);
      Text content = bytes.substr(end, *size);
      if ((end += padded(*size)) > bytes.size()) return kUnfinished;
      if (type == 'g') {  // a block is read without those before it, so this must not rename or resize what follows
        Extended global;
        if (!global.add_pax(content) || global.name || global.size) return kDamage;
        if (at == start) return kOther;
      } else if (type == 'L') {
        extended.name = until_nul(content);
      } else if (type != 'K' && !extended.add_pax(content)) {
        return kDamage;
      }
    }
  }

  Kind read_member(Text bytes, Text header, uint64_t size, const Extended& extended) {
    char type = header[156];
    name = extended.name.value_or(until_nul(header.substr(0, 100)));
    may_be_shortened = !extended.name && (name.size() >= 99 || name.find('?') != Text::npos);
    if (!extended.name && header.substr(257, 6) == Text("ustar\0", 6) && header[345]) {
      name = joined_.assign(until_nul(header.substr(345, 155))).append("/").append(name);
    }
    for (bool more = type == 'S' && header[482]; more; more = bytes[end - 8]) {  // the map of a sparse file
      if ((end += kBlock) > bytes.size()) return kUnfinished;
    }
    size = type >= '1' && type <= '6' ? 0 : extended.size.value_or(size);
    data = bytes.substr(end, size);
    end += padded(size);
    if (type == '1' || type == '2') return kLink;
    if (type == 'S' || type == 'M' || extended.is_sparse) return kPartial;
    return type == '0' || type == '\0' || type == '7' ? kFile : kOther;
  }

  // At the first dot of its last part. Hidden files, those with no dot, and those under __name__ are in no sample.
  void split_name() {
    size_t base = name.rfind('/') + 1, dot = name.find('.', base);
    Text top = name.substr(0, name.find('/'));
    if (dot == Text::npos || dot == base || (top.size() >= 4 && top.starts_with("__") && top.ends_with("__"))) return;
    key = name.substr(0, dot);
    extension = name.substr(dot + 1);
    for (char& c : extension) c += c >= 'A' && c <= 'Z' ? 'a' - 'A' : 0;
  }

  std::string joined_;
};

// Calls visit(entry) for each part of the sample. Throws Fault if it is damaged.
template <class Visit>
void for_each_member(Bytes record, Visit visit) {
  Entry entry;
  for (size_t at = 0; at < record.size(); at = entry.end) {
    entry.read(as_text(record), at);
    if (entry.kind == Entry::kDamage) throw Fault{"header", std::to_string(at)};
    if (entry.end > record.size()) throw Fault{"cut"};
    if (!entry.key.empty()) visit(entry);
  }
}

}  // namespace

bool is_header(Bytes bytes) {
  if (bytes.size() < kBlock) return false;
  Text header = as_text(bytes.first(kBlock));
  auto stated = number(header.substr(148, 8));
  if (!stated || header.find('\0') == Text::npos) return false;
  uint32_t sum = 8 * ' ', high = 0;
  for (uint8_t byte : bytes.first(kBlock)) sum += byte, high += byte >> 7;
  for (uint8_t byte : bytes.subspan(148, 8)) sum -= byte, high -= byte >> 7;
  return *stated == sum || (high && *stated == sum - 256 * high);  // some old writers summed signed bytes
}

void find_samples(Bytes bytes, size_t start, bool final, Spans& spans) {
  std::string key;     // of the sample so far; empty if the next member joins it whatever its key
  size_t end = start;  // of the sample so far
  bool damaged = false, archive_ended = false;
  auto finish = [&] {
    if (damaged && spans.first_damaged < 0) spans.first_damaged = spans.starts.size();
    spans.add(start, end);
    start = end, damaged = false;
  };
  Entry entry;
  for (size_t at = start; at < bytes.size(); at = entry.end) {
    entry.read(as_text(bytes), at);
    if (entry.kind == Entry::kZeros) {
      archive_ended = true;
      continue;
    }
    if (!entry.key.empty()) {
      if (!key.empty() && (key != entry.key || archive_ended)) finish();
      if (!(damaged && key.empty() && entry.may_be_shortened)) key = entry.key;
      end = entry.end, archive_ended = false;
    }
    // Headers that promise a member and end the bytes are unfinished too: their `end` lies past them.
    if (entry.kind == Entry::kDamage || entry.end > bytes.size()) {
      key.clear();
      damaged = true, end = std::min(entry.end, bytes.size());
    }
  }
  if (final && end > start) finish();
  spans.consumed = final ? bytes.size() : start;
}

size_t pending_size(Bytes bytes) {
  Entry entry;
  while (entry.end < bytes.size()) entry.read(as_text(bytes), entry.end);
  return entry.end;
}

Survey survey(const Records& records, std::vector<std::string> known, size_t most_extensions) {
  Survey out;
  std::unordered_map<std::string, size_t> numbers;
  for (auto& extension : known) numbers.emplace(extension, numbers.size());
  for_each_record(records, true, [&](size_t row, Bytes record) {
    out.keys.push(0), out.members.push(0);
    uint64_t members = 0;
    for_each_member(record, [&](const Entry& entry) {
      out.keys[row] = std::hash<Text>()(entry.key);
      if (known.size() < most_extensions && numbers.try_emplace(entry.extension, known.size()).second) {
        known.push_back(entry.extension);
      }
      auto found = numbers.find(entry.extension);
      if (found != numbers.end()) members |= uint64_t{1} << found->second % 64;
    });
    out.members[row] = members;
  });
  out.extensions = std::move(known);
  return out;
}

Decoded decode(const Records& records, const std::vector<Wanted>& wanted, bool strict, bool all_faults) {
  Decoded out;
  out.columns.resize(wanted.size() + 1);
  for (Column& column : out.columns) column.text_offsets.push(0);
  std::unordered_map<std::string, size_t> numbers;
  for (size_t i = 0; i < wanted.size(); ++i) numbers.emplace(wanted[i].extension, i);
  // The members are found first, so that each column is allocated once.
  std::vector<std::vector<std::pair<size_t, Text>>> found(wanted.size());
  out.faults = for_each_record(records, all_faults, [&](size_t row, Bytes record) {
    bool has_key = false;
    for_each_member(record, [&](const Entry& entry) {
      if (!std::exchange(has_key, true)) out.columns[0].add_text(as_bytes(entry.key));
      auto number = numbers.find(entry.extension);
      if (number == numbers.end()) {
        if (strict) throw Fault{"new", entry.extension};
        return;
      }
      auto& members = found[number->second];
      if (!members.empty() && members.back().first == row) throw Fault{"repeated", std::string(entry.name)};
      if (entry.kind != Entry::kFile)
        throw Fault{entry.kind == Entry::kLink ? "link" : "partial", std::string(entry.name)};
      members.emplace_back(row, wanted[number->second].use == Use::kTrimmed ? trimmed(entry.data) : entry.data);
    });
    if (!has_key) throw Fault{"cut"};
  });
  for (size_t i = 0; i < wanted.size() && out.faults.empty(); ++i) {
    if (wanted[i].use == Use::kIgnored) continue;
    Column& column = out.columns[i + 1];
    size_t total = 0;
    for (auto& [row, data] : found[i]) total += data.size();
    column.values.reserve(total);
    auto next = found[i].begin();
    for (size_t row = 0; row < records.size(); ++row) {
      bool is_there = next != found[i].end() && next->first == row;
      if (!is_there) column.set_null(row, records.size());
      column.add_text(is_there ? as_bytes(next++->second) : Bytes());
    }
  }
  return out;
}

}  // namespace feedframe::tar
