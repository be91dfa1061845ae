#include "framing.h"

#include "crc32c.h"

namespace feedframe {
namespace {

// Long damage is cut into pieces of this size, whatever the size of the reads, so every scan finds the same records.
constexpr size_t kMostDamageBytes = 1 << 20;

uint32_t masked_crc(Bytes bytes) { return std::rotr(crc32c(bytes), 15) + 0xa282ead8; }

bool is_header(const uint8_t* at) { return masked_crc({at, 8}) == load<uint32_t>(at + 8); }

}  // namespace

size_t find_header(Bytes bytes) {
  for (size_t at = 0; at + kHeaderBytes <= bytes.size(); ++at) {
    // In a search, lengths of 4 GiB and more are passed over: that spares most CRCs, and false finds.
    if ((at == 0 || load<uint32_t>(&bytes[at + 4]) == 0) && is_header(&bytes[at])) return at;
  }
  return bytes.size();
}

void find_tfrecords(Bytes bytes, size_t start, bool final, Spans& spans) {
  while (start < bytes.size()) {
    Bytes rest = bytes.subspan(start);
    size_t size = rest.size();
    bool whole = false;
    if (size >= kHeaderBytes && !is_header(rest.data())) {
      size_t reach = kMostDamageBytes + kHeaderBytes;
      size_t next = 1 + find_header(rest.subspan(1, std::min(size, reach) - 1));
      if (next == size && size < reach && !final) break;
      size = std::min(next, kMostDamageBytes);
    } else {
      whole = size >= kFramingBytes && load<uint64_t>(rest.data()) <= size - kFramingBytes;
      if (!whole && !final) break;
      if (whole) size = load<uint64_t>(rest.data()) + kFramingBytes;
    }
    if (!whole && spans.first_damaged < 0) spans.first_damaged = spans.starts.size();
    spans.add(start, start + size);
    start += size;
  }
  spans.consumed = start;
}

Bytes payload_of(Bytes record) {
  if (record.size() >= kHeaderBytes && !is_header(record.data())) throw Fault{"length_crc"};
  if (record.size() < kFramingBytes || load<uint64_t>(record.data()) != record.size() - kFramingBytes) {
    throw Fault{"cut"};
  }
  Bytes payload = record.subspan(kHeaderBytes, record.size() - kFramingBytes);
  if (masked_crc(payload) != load<uint32_t>(payload.data() + payload.size())) throw Fault{"payload_crc"};
  return payload;
}

Decoded decode_payloads(const Records& records, bool all_faults) {
  Decoded out;
  Column& column = out.columns.emplace_back();
  column.text_offsets.push(0);
  out.faults = for_each_record(records, all_faults, [&](size_t, Bytes record) { column.add_text(payload_of(record)); });
  return out;
}

void frame_payload(uint8_t* record, uint64_t payload_bytes) {
  std::memcpy(record, &payload_bytes, 8);
  uint32_t crc = masked_crc({record, 8});
  std::memcpy(record + 8, &crc, 4);
  crc = masked_crc({record + kHeaderBytes, payload_bytes});
  std::memcpy(record + kHeaderBytes + payload_bytes, &crc, 4);
}

}  // namespace feedframe
