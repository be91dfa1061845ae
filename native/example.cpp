#include "example.h"

#include "feature_maps.h"
#include "framing.h"

namespace feedframe {
namespace {

using namespace features;

constexpr const char* kKindNames[] = {"none", "bytes", "float32", "int64"};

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
      if (spec.width > 0) columns[i].values.reserve(rows_ * spec.width * item_bytes(spec.kind) + wire::kVarintSlack);
    }
  }

  void decode(size_t row, Bytes payload, bool sequence, bool strict) {
    auto put = [&](bool in_lists, const Entry& entry) __attribute__((always_inline)) {
      keys_.put(row, in_lists, entry, [&](bool in_lists, std::string_view key) {
        if (strict || keys_.look_up(!in_lists, key) < specs_.size()) {
          throw Fault{in_lists ? "new_list" : "new_key", std::string(key)};
        }
      });
    };
    for_each_entry(payload, sequence, strict, put, [&](bool in_lists, const uint8_t* at, const uint8_t* end) {
      return keys_.put_expected(row, in_lists, at, end);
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

}  // namespace feedframe
