#include "survey.h"

#include "feature_maps.h"
#include "framing.h"

namespace feedframe {

using namespace features;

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
