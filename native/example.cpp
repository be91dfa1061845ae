#include "example.h"

#include <deque>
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

Entry read_entry(Bytes message) {
  Entry entry{{}, message, true};
  for (Fields field(message); field.next();) {
    if (field.is(1, kLength)) entry.key = field.bytes();
  }
  return entry;
}

// Calls visit(entry) for each entry of a map. Short ones of a key and then a value, which is what every writer makes
// of most, are taken apart on the spot.
template <class Visit>
[[gnu::always_inline]] inline void for_each_in_map(Bytes map, Visit visit) {
  for (const uint8_t *at = map.data(), *end = at + map.size(); at < end;) {
    if (end - at >= 6 && (load<uint32_t>(at) & 0x00ff80ff) == 0x000a000a) [[likely]] {
      const size_t size = at[1], key = at[3];
      if (size + 2 <= static_cast<size_t>(end - at) && key + 4 <= size &&
          load<uint16_t>(at + 4 + key) == (0x12 | (size - key - 4) << 8)) [[likely]] {
        visit(Entry{{at + 4, key}, {at + 6 + key, size - key - 4}, false});
        at += 2 + size;
        continue;
      }
    }
    Fields field({at, end});
    field.next();
    if (field.is(1, kLength)) visit(read_entry(field.bytes()));
    at = field.rest();
  }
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
      for_each_in_map(map.bytes(), [&](const Entry& entry) __attribute__((always_inline)) { visit(in_lists, entry); });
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
    Slot* next = nullptr;  // the one that followed it last time: writers keep to one order
    size_t row = SIZE_MAX;
    Entry entry{};
  };
  std::deque<Slot> slots;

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
    Slot* slot = last_->next;
    if (!slot || slot->in_lists != in_lists || !same(slot->key, entry.key)) [[unlikely]] {
      slot = last_->next = find(in_lists, as_text(entry.key), on_new);
    }
    last_ = slot;
    slot->row = row;
    slot->entry.body = entry.body;
    slot->entry.whole = entry.whole;
  }

 private:
  template <class OnNew>
  [[gnu::noinline]] Slot* find(bool in_lists, std::string_view key, OnNew on_new) {
    size_t number = look_up(in_lists, key);
    if (number != SIZE_MAX) return &slots[number];
    on_new(in_lists, key);
    return &slots[add(in_lists, key)];
  }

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
  Slot start_{};
  Slot* last_ = &start_;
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
      wanted_.push_back(
          {i, &keys_.slots[i], &columns[i].values, spec.width == 1 && !spec.in_lists ? spec.kind : Kind::kNone});
      if (spec.kind == Kind::kBytes) columns[i].text_offsets.push(0);
      if (spec.in_lists || spec.width < 0) columns[i].row_offsets.push(0);
      if (spec.in_lists && spec.width < 0) columns[i].step_offsets.push(0);
      if (spec.width > 0) columns[i].values.reserve(rows_ * spec.width * item_bytes(spec.kind));
    }
  }

  void decode(size_t row, Bytes payload, bool sequence, bool strict) {
    for_each_entry(payload, sequence, strict, [&](bool in_lists, const Entry& entry) __attribute__((always_inline)) {
      keys_.put(row, in_lists, entry, [&](bool in_lists, std::string_view key) {
        if (strict || keys_.look_up(!in_lists, key) < specs_.size()) {
          throw Fault{in_lists ? "new_list" : "new_key", std::string(key)};
        }
      });
    });
    for (const Wanted& wanted : wanted_) {
      const size_t i = wanted.number;
      const Keys::Slot& slot = *wanted.slot;
      if (slot.row != row) {
        add_null(i, row);
      } else if (slot.in_lists) {
        add_steps(i, slot.entry);
      } else if (!add_usual_scalar(wanted, slot.entry)) {
        add_feature(i, row, slot.entry);
      }
    }
  }

 private:
  struct Wanted {
    size_t number;
    const Keys::Slot* slot;
    Buffer<uint8_t>* values;
    Kind scalar;  // kNone unless it has one value in each row
  };

  static size_t item_bytes(Kind kind) { return kind == Kind::kInt64 ? 8 : kind == Kind::kFloat ? 4 : 0; }
  static void extend(Buffer<int64_t>& offsets, int64_t count) { offsets.push(offsets[offsets.size() - 1] + count); }

  // One packed number, as every writer encodes it.
  bool add_usual_scalar(const Wanted& wanted, const Entry& entry) {
    const uint8_t* at = entry.body.data();
    size_t size = entry.body.size();
    if (entry.whole || size < 5 || limit_ - at < 12) return false;
    uint32_t head =
        (static_cast<uint32_t>(wanted.scalar) << 3 | kLength) | (size - 2) << 8 | 0x0a << 16 | (size - 4) << 24;
    if (load<uint32_t>(at) != head) return false;
    if (wanted.scalar == Kind::kFloat && size == 8) {
      wanted.values->append(at + 4, 4);
      return true;
    }
    auto [value, value_size] = wire::varint_in_word(load<uint64_t>(at + 4));
    if (wanted.scalar != Kind::kInt64 || value_size != size - 4 || value_size > 8) return false;
    wanted.values->append(&value, 8);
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
  std::vector<Wanted> wanted_;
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
