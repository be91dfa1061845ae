#include "lines.h"

#include "json_cursor.h"
#include "utf8.h"

namespace feedframe {
namespace {

// Just past the value that starts at `at`, and at least one byte on; null if it does not close.
const uint8_t* value_end(const uint8_t* at, const uint8_t* end) {
  if (*at != '{' && *at != '[' && *at != '"') {
    return std::find_if(at + 1, end, [](uint8_t c) { return c == ',' || c == ']' || c == '{' || c == '\n'; });
  }
  size_t depth = 0;
  do {
    if (at == end) return nullptr;
    uint8_t c = *at++;
    depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    for (bool in_string = c == '"'; in_string;) {
      if ((at = json::plain_end(at, end)) == end) return nullptr;
      in_string = *at != '"';
      if (*at++ == '\\' && at < end) ++at;
    }
  } while (depth);
  return at;
}

}  // namespace

void find_lines(Bytes bytes, size_t start, bool final, bool keep_blank, Spans& spans) {
  while (start < bytes.size()) {
    auto* found = static_cast<const uint8_t*>(std::memchr(&bytes[start], '\n', bytes.size() - start));
    if (!found && !final) break;
    size_t end = found ? found + 1 - bytes.data() : bytes.size();
    if (keep_blank || !std::ranges::all_of(bytes.subspan(start, end - start), json::is_space)) spans.add(start, end);
    start = end;
  }
  spans.consumed = start;
}

void find_json_values(Bytes bytes, size_t start, bool final, bool in_array, Spans& spans) {
  const uint8_t *const first = bytes.data(), *const end = first + bytes.size();
  auto past_spaces = [&](const uint8_t* at) { return std::find_if_not(at, end, json::is_space); };
  const uint8_t* at = past_spaces(first + start);
  while (at < end) {
    const uint8_t *stop = value_end(at, end), *next = stop ? past_spaces(stop) : end;
    if (next < end && *next == ',') next = past_spaces(next + 1);
    if (in_array && next < end && *next == ']' && past_spaces(next + 1) == end) next = end;
    if (next == end && !final) break;
    if ((!stop || *at == ']') && spans.first_damaged < 0) spans.first_damaged = spans.starts.size();
    spans.add(at - first, (stop ? stop : end) - first);
    at = next;
  }
  spans.consumed = at - first;
}

Decoded decode_lines(const Records& records, bool as_utf8, bool all_faults) {
  Decoded out;
  Column& column = out.columns.emplace_back();
  column.text_offsets.push(0);
  column.values.reserve(records.total_bytes());
  out.faults = for_each_record(records, all_faults, [&](size_t, Bytes line) {
    column.add_text(line.first(line.size() - as_text(line).ends_with('\n') - as_text(line).ends_with("\r\n")));
    if (as_utf8) check_utf8(line, 0);
  });
  return out;
}

}  // namespace feedframe
