// Walking the features of an Example or a SequenceExample, by protobuf's rules.
#pragma once

#include <deque>
#include <unordered_map>

#include "example.h"
#include "wire.h"

namespace feedframe::features {

using wire::Fields;
using wire::kLength;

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

inline Entry read_entry(Bytes message) {
  Entry entry{{}, message, true};
  for (Fields field(message); field.next();) {
    if (field.is(1, kLength)) entry.key = field.bytes();
  }
  return entry;
}

// Calls visit(entry) for each entry of a map. Short ones of a key and then a value, which is what every writer makes
// of most, are taken apart on the spot. Before each, skim(at, end) may deal with some itself, and returns their end.
template <class Visit, class Skim>
[[gnu::always_inline]] inline void for_each_in_map(Bytes map, Visit visit, Skim skim) {
  for (const uint8_t *at = map.data(), *end = at + map.size(); (at = skim(at, end)) < end;) {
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
inline bool holds_feature_lists(Bytes message) {
  try {
    Fields field(message);
    return field.next() && field.is(1, kLength) && !read_entry(field.bytes()).key.empty();
  } catch (const Fault&) {
    return false;
  }
}

inline constexpr auto kSkimNothing = [](bool, const uint8_t* at, const uint8_t*) { return at; };

// Calls visit(in_lists, entry) for each entry that skim(in_lists, at, end) leaves; returns whether there was a map.
template <class Visit, class Skim = decltype(kSkimNothing)>
bool for_each_entry(Bytes payload, bool sequence, bool strict, Visit visit, Skim skim = {}) {
  bool found = false;
  for (Fields map(payload); map.next();) {
    bool in_lists = map.is(2, kLength);
    if (in_lists && !sequence) {
      if (strict && holds_feature_lists(map.bytes())) throw Fault{"sequence"};
    } else if (in_lists || map.is(1, kLength)) {
      found = true;
      for_each_in_map(
          map.bytes(), [&](const Entry& entry) __attribute__((always_inline)) { visit(in_lists, entry); },
          [&](const uint8_t* at, const uint8_t* end) { return skim(in_lists, at, end); });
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

// Returns how many values it added.
inline int64_t append_values(const Feature& feature, Column& column) {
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
        count += wire::append_varints(run, column.values);
      }
    }
  }
  return count;
}

// How a short entry with a certain key opens: a tag, a size below 128, a tag, the key's size and the key's start.
class Opening {
 public:
  static constexpr size_t kBytes = 16, kKeyBytes = kBytes - 4;

  explicit Opening(std::string_view key = {}) {
    uint8_t bits[kBytes] = {0x0a, 0, 0x0a, static_cast<uint8_t>(key.size())}, mask[kBytes] = {0xff, 0x80, 0xff, 0xff};
    for (size_t i = 0; i < std::min(key.size(), kKeyBytes); ++i) bits[4 + i] = key[i], mask[4 + i] = 0xff;
    std::memcpy(bits_, bits, kBytes);
    std::memcpy(mask_, mask, kBytes);
  }
  bool is_at(const uint8_t* at) const {
    return (load<uint64_t>(at) & mask_[0]) == bits_[0] && (load<uint64_t>(at + 8) & mask_[1]) == bits_[1];
  }

 private:
  uint64_t bits_[2], mask_[2];
};

// Numbers the keys, and keeps the last entry under each, as protobuf's maps do.
class Keys {
 public:
  struct Slot {
    std::string_view key;
    bool in_lists;
    Slot* next = nullptr;  // the one that followed it last time: writers keep to one order
    size_t row = SIZE_MAX;
    Entry entry{};
    Opening opening{key};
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

  // Does as `put` for the entries from `at` on, while they are short and their keys come in the order of last time.
  // Returns where they end.
  [[gnu::noinline]] const uint8_t* put_expected(size_t row, bool in_lists, const uint8_t* at, const uint8_t* end) {
    constexpr size_t seen = Opening::kKeyBytes;
    Slot* last = last_;
    for (Slot* slot; static_cast<size_t>(end - at) >= Opening::kBytes && (slot = last->next); last = slot) {
      const size_t size = at[1], key = slot->key.size();
      if (!slot->opening.is_at(at) || slot->in_lists != in_lists) break;
      if (size + 2 > static_cast<size_t>(end - at) || key + 4 > size) break;
      if (load<uint16_t>(at + 4 + key) != (0x12 | (size - key - 4) << 8)) break;
      if (key > seen && !same(slot->key.substr(seen), {at + 4 + seen, key - seen})) [[unlikely]]
        break;
      slot->row = row;
      slot->entry.body = {at + 6 + key, size - key - 4};
      slot->entry.whole = false;
      at += 2 + size;
    }
    last_ = last;
    return at;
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

}  // namespace feedframe::features
