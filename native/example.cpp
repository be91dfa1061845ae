#include "example.h"

#include <unordered_map>

#include "framing.h"
#include "wire.h"

namespace feedframe {
namespace {

using wire::Fields;
using wire::kLength;

constexpr const char* kKindNames[] = {"none", "bytes", "float32", "int64"};

// One entry of a map of features or feature lists.
struct Entry {
  Bytes key;
  Bytes body;  // the value; or, where `whole`, the entry itself, whose values must be merged
  bool whole = true;

  template <class Visit>
  void for_each_value(Visit visit) const {
    if (!whole) return visit(body);
    for (Fields field(body); field.next();) {
      if (field.is(2, kLength)) visit(field.bytes());
    }
  }
};

[[gnu::noinline]] Entry read_unusual_entry(Bytes message) {
  Entry entry{{}, message, true};
  for (Fields field(message); field.next();) {
    if (field.is(1, kLength)) entry.key = field.bytes();
  }
  return entry;
}

[[gnu::always_inline]] inline Entry read_entry(Bytes message) {
  size_t size = message.size();
  if (size >= 4 && size < 128 && message[0] == 0x0a && message[1] <= size - 4) [[likely]] {
    size_t key = message[1];
    if (message[2 + key] == 0x12 && message[3 + key] == size - key - 4) [[likely]] {
      return {message.subspan(2, key), message.subspan(4 + key), false};
    }
  }
  return read_unusual_entry(message);
}

// Whether an Example's unknown second field is a SequenceExample's feature lists, which must not vanish unseen.
bool holds_feature_lists(Bytes message) {
  try {
    Fields field(message);
    return field.next() && field.is(1, kLength) && !read_entry(field.bytes()).key.empty();
  } catch (const Fault&) {
    return false;
  }
}

// Calls visit(in_lists, entry) for each entry; returns whether there was a map at all.
template <class Visit>
bool for_each_entry(Bytes payload, bool sequence, bool strict, Visit visit) {
  bool found = false;
  for (Fields map(payload); map.next();) {
    bool in_lists = map.is(2, kLength);
    if (in_lists && !sequence) {
      if (strict && holds_feature_lists(map.bytes())) throw Fault{"sequence"};
    } else if (in_lists || map.is(1, kLength)) {
      found = true;
      for (Fields field(map.bytes()); field.next();) {
        if (field.is(1, kLength)) visit(in_lists, read_entry(field.bytes()));
      }
    }
  }
  return found;
}

// A Feature after merging: the last kind wins, and lists of that kind are joined.
struct Feature {
  Kind kind = Kind::kNone;
  std::vector<Bytes> lists;

  void clear() { kind = Kind::kNone, lists.clear(); }
  void merge(Bytes message) {
    for (Fields field(message); field.next();) {
      if (field.type() != kLength || field.number() > 3) continue;
      if (static_cast<Kind>(field.number()) != kind) lists.clear();
      kind = static_cast<Kind>(field.number());
      lists.push_back(field.bytes());
    }
  }
  void read(const Entry& entry) {
    clear();
    entry.for_each_value([&](Bytes value) { merge(value); });
  }
  // Reads each step of a feature list in turn.
  template <class Visit>
  void for_each_step(const Entry& entry, Visit visit) {
    entry.for_each_value([&](Bytes list) {
      for (Fields step(list); step.next();) {
        if (!step.is(1, kLength)) continue;
        clear();
        merge(step.bytes());
        visit();
      }
    });
  }
};

size_t append_varints(Bytes run, Buffer<uint8_t>& values) {
  const uint8_t *at = run.data(), *end = at + run.size();
  size_t count = 0;
  for (uint8_t byte : run) count += byte < 0x80;
  auto* out = reinterpret_cast<uint64_t*>(values.grow(8 * count));
  while (end - at >= 8) {
    auto [value, size] = wire::varint_in_word(load<uint64_t>(at));
    if (size <= 8) [[likely]] {
      at += size;
    } else {
      value = wire::read_varint(at, end);
    }
    *out++ = value;
  }
  while (at < end) {
    uint64_t value = wire::read_varint(at, end);
    *out++ = value;
  }
  return count;
}

// Returns how many values it added.
int64_t append_values(const Feature& feature, Column& column) {
  int64_t count = 0;
  for (Bytes list : feature.lists) {
    for (Fields field(list); field.next();) {
      bool packed = field.is(1, kLength);
      Bytes run = field.bytes();
      if (feature.kind == Kind::kBytes && packed) {
        column.add_text(run);
        ++count;
      } else if (feature.kind == Kind::kFloat && (packed || field.is(1, wire::kFixed32))) {
        if (run.size() % 4) wire::malformed("a run of floats has stray bytes");
        column.values.append(run.data(), run.size());
        count += run.size() / 4;
      } else if (feature.kind == Kind::kInt64 && (packed || field.is(1, wire::kVarint))) {
        count += append_varints(run, column.values);
      }
    }
  }
  return count;
}

// Numbers the keys, and keeps the last entry under each, as protobuf's maps do.
class Keys {
 public:
  struct Slot {
    std::string_view key;
    bool in_lists;
    size_t next = 0;  // the slot that followed this one last time: writers keep to one order
    size_t row = SIZE_MAX;
    Entry entry{};
  };
  std::vector<Slot> slots;

  size_t add(bool in_lists, std::string_view key) {
    numbers_[in_lists].emplace(key, slots.size());
    slots.push_back({key, in_lists});
    return slots.size() - 1;
  }
  size_t look_up(bool in_lists, std::string_view key) const {
    auto found = numbers_[in_lists].find(key);
    return found == numbers_[in_lists].end() ? SIZE_MAX : found->second;
  }

  // Files the entry under its key; on_new(in_lists, key) hears of a key before it is added.
  template <class OnNew>
  [[gnu::always_inline]] void put(size_t row, bool in_lists, const Entry& entry, OnNew on_new) {
    size_t number = slots.empty() ? SIZE_MAX : slots[last_].next;
    if (number == SIZE_MAX || slots[number].in_lists != in_lists || !same(slots[number].key, entry.key)) [[unlikely]] {
      number = look_up(in_lists, as_text(entry.key));
      if (number == SIZE_MAX) {
        on_new(in_lists, as_text(entry.key));
        number = add(in_lists, as_text(entry.key));
      }
      slots[last_].next = number;
    }
    last_ = number;
    slots[number].row = row;
    slots[number].entry = entry;
  }

 private:
  // Most keys are too short to repay a call to memcmp.
  static bool same(std::string_view known, Bytes key) {
    size_t size = key.size();
    if (known.size() != size) return false;
    auto *a = reinterpret_cast<const uint8_t*>(known.data()), *b = key.data();
    if (size > 8) return std::memcmp(a, b, size) == 0;
    if (size >= 4) {
      return load<uint32_t>(a) == load<uint32_t>(b) && load<uint32_t>(a + size - 4) == load<uint32_t>(b + size - 4);
    }
    return size == 0 || (a[0] == b[0] && a[size / 2] == b[size / 2] && a[size - 1] == b[size - 1]);
  }

  std::unordered_map<std::string_view, size_t> numbers_[2];
  size_t last_ = 0;
};

class Decoder {
 public:
  Decoder(const Records& records, const std::vector<FeatureSpec>& specs, std::vector<Column>& columns)
      : specs_(specs), columns_(columns), rows_(records.size()), limit_(records.limit()) {
    columns.resize(specs.size());
    for (size_t i = 0; i < specs.size(); ++i) {
      const FeatureSpec& spec = specs[i];
      keys_.add(spec.in_lists, spec.key);
      if (spec.kind == Kind::kNone) continue;
      wanted_.push_back(i);
      if (spec.kind == Kind::kBytes) columns[i].text_offsets.push(0);
      if (spec.in_lists || spec.width < 0) columns[i].row_offsets.push(0);
      if (spec.in_lists && spec.width < 0) columns[i].step_offsets.push(0);
      if (spec.width > 0) columns[i].values.reserve(rows_ * spec.width * item_bytes(spec.kind));
    }
  }

  void decode(size_t row, Bytes payload, bool sequence, bool strict) {
    for_each_entry(payload, sequence, strict, [&](bool in_lists, const Entry& entry) {
      keys_.put(row, in_lists, entry, [&](bool in_lists, std::string_view key) {
        if (strict || keys_.look_up(!in_lists, key) < specs_.size()) {
          throw Fault{in_lists ? "new_list" : "new_key", std::string(key)};
        }
      });
    });
    for (size_t i : wanted_) {
      const Keys::Slot& slot = keys_.slots[i];
      if (slot.row != row) {
        add_null(i, row);
      } else if (slot.in_lists) {
        add_steps(i, slot.entry);
      } else if (!add_usual_scalar(i, slot.entry)) {
        add_feature(i, row, slot.entry);
      }
    }
  }

 private:
  static size_t item_bytes(Kind kind) { return kind == Kind::kInt64 ? 8 : kind == Kind::kFloat ? 4 : 0; }
  static void extend(Buffer<int64_t>& offsets, int64_t count) { offsets.push(offsets[offsets.size() - 1] + count); }

  // One packed number, as every writer encodes it.
  bool add_usual_scalar(size_t i, const Entry& entry) {
    const FeatureSpec& spec = specs_[i];
    const uint8_t* at = entry.body.data();
    size_t size = entry.body.size();
    if (spec.width != 1 || entry.whole || size < 5 || limit_ - at < 12) return false;
    uint32_t head = (static_cast<uint32_t>(spec.kind) << 3 | kLength) | (size - 2) << 8 | 0x0a << 16 | (size - 4) << 24;
    if (load<uint32_t>(at) != head) return false;
    if (spec.kind == Kind::kFloat && size == 8) {
      columns_[i].values.append(at + 4, 4);
      return true;
    }
    auto [value, value_size] = wire::varint_in_word(load<uint64_t>(at + 4));
    if (spec.kind != Kind::kInt64 || value_size != size - 4 || value_size > 8) return false;
    columns_[i].values.append(&value, 8);
    return true;
  }

  [[gnu::noinline]] void add_feature(size_t i, size_t row, const Entry& entry) {
    feature_.read(entry);
    if (feature_.kind == Kind::kNone) return add_null(i, row);
    if (specs_[i].width < 0 || specs_[i].kind == Kind::kBytes) columns_[i].plan_ahead(row, rows_);
    add_values(i, columns_[i].row_offsets);
  }

  [[gnu::noinline]] void add_steps(size_t i, const Entry& entry) {
    int64_t steps = 0;
    feature_.for_each_step(entry, [&] { add_values(i, columns_[i].step_offsets), ++steps; });
    extend(columns_[i].row_offsets, steps);
  }

  void add_values(size_t i, Buffer<int64_t>& offsets) {
    const FeatureSpec& spec = specs_[i];
    if (feature_.kind != spec.kind && feature_.kind != Kind::kNone) {
      throw Fault{"kind", kKindNames[static_cast<int>(feature_.kind)], static_cast<int>(i)};
    }
    int64_t count = append_values(feature_, columns_[i]);
    if (spec.width < 0) return extend(offsets, count);
    if (count != spec.width) throw Fault{"width", std::to_string(count), static_cast<int>(i)};
  }

  [[gnu::noinline]] void add_null(size_t i, size_t row) {
    const FeatureSpec& spec = specs_[i];
    Column& column = columns_[i];
    column.set_null(row, rows_);
    if (spec.in_lists || spec.width < 0) return extend(column.row_offsets, 0);
    size_t bytes = spec.width * item_bytes(spec.kind);
    std::memset(column.values.grow(bytes), 0, bytes);
    for (int64_t k = 0; spec.kind == Kind::kBytes && k < spec.width; ++k) column.add_text({});
  }

  const std::vector<FeatureSpec>& specs_;
  std::vector<Column>& columns_;
  const size_t rows_;
  const uint8_t* const limit_;
  std::vector<size_t> wanted_;
  Keys keys_;
  Feature feature_;
};

}  // namespace

Decoded decode_examples(const Records& records, const std::vector<FeatureSpec>& specs, bool sequence, bool strict,
                        bool all_faults) {
  Decoded out;
  Decoder decoder(records, specs, out.columns);
  out.faults = for_each_record(records, all_faults, [&](size_t row, Bytes record) {
    decoder.decode(row, payload_of(record), sequence, strict);
  });
  return out;
}

Survey survey_examples(const Records& records, bool sequence, size_t most_keys) {
  Survey out;
  Keys keys;
  Feature feature;
  Column scratch;
  out.faults = for_each_record(records, true, [&](size_t row, Bytes record) {
    if (keys.slots.size() > most_keys) return;
    Bytes payload = payload_of(record);
    bool has_map = for_each_entry(payload, sequence, true, [&](bool in_lists, const Entry& entry) {
      if (keys.slots.size() > most_keys) return;
      keys.put(row, in_lists, entry,
               [&](bool in_lists, std::string_view key) { out.features.push_back({std::string(key), in_lists}); });
    });
    out.foreign_records += !has_map && !payload.empty();
    for (size_t i = 0; i < keys.slots.size(); ++i) {
      const Keys::Slot& slot = keys.slots[i];
      if (slot.row != row) continue;
      FeatureSummary& summary = out.features[i];
      auto note = [&] {
        if (feature.kind == Kind::kNone && !slot.in_lists) return;
        scratch.values.clear(), scratch.text_offsets.clear();
        int64_t width = append_values(feature, scratch);
        int64_t& first = summary.first_row[static_cast<int>(feature.kind)];
        if (first < 0) first = row;
        summary.min_width = std::min(summary.min_width, width);
        summary.max_width = std::max(summary.max_width, width);
      };
      if (slot.in_lists) {
        feature.for_each_step(slot.entry, note);
      } else {
        feature.read(slot.entry);
        note();
      }
    }
  });
  return out;
}

}  // namespace feedframe
