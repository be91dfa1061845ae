// Finding the records of text files: lines, or JSON values that may span lines.
#pragma once

#include "bytes.h"

namespace feedframe {

// Each adds the whole records of bytes[start:]. `final` says that no more bytes follow.

// A line ends with LF, which is a part of its record, so that no record is empty.
void find_lines(Bytes bytes, size_t start, bool final, bool keep_blank, Spans& spans);

// Values one after another, or the items of an array whose opening bracket has been passed. Only brackets and quotes
// are looked at. A record is whole once the next starts, so the last comes with all that follows it. If anything but
// spaces follows the array, that bracket starts a record. Such a one is damaged, as is one that never closes.
void find_json_values(Bytes bytes, size_t start, bool final, bool in_array, Spans& spans);

// As text, less their LF or CRLF.
Decoded decode_lines(const Records& records, bool as_utf8, bool all_faults);

}  // namespace feedframe
