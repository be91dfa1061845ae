// Finding CSV records. Quoting follows Python's csv module: a quote counts only at the start of a field.
#pragma once

#include "bytes.h"

namespace feedframe {

struct Dialect {
  uint8_t delimiter;
  int quote;             // -1 for none
  int comment;           // lines that start with it are no records; -1 for none
  bool trim;             // spaces around a field are not part of it
  bool skip_empty_rows;  // lines of nothing but delimiters are no records
  bool all_quoted;       // the writer quotes every field, so "" is a missing value
  int escape;            // within quotes, makes plain text of a quote or of itself; or one of those below
  int repeat;            // how many times the delimiter is written, or kBlanks
  bool merges;           // text after a closing quote joins the field, and is no fault

  static constexpr int kUnknown = -1;  // no escape, but a field that seems to have one is a fault
  static constexpr int kNone = -2;
  static constexpr int kBlanks = 0;  // any run of spaces and tabs, which may also start or end a line
};

inline bool is_space_or_tab(char c) { return c == ' ' || c == '\t'; }

// Adds the whole records of bytes[start:], less their line ends (LF, CRLF or CR). Blank lines are no records.
// `final` says that no more bytes follow.
void find_csv_rows(Bytes bytes, size_t start, bool final, const Dialect& dialect, Spans& spans);

}  // namespace feedframe
