#include "json_survey.h"

#include <deque>
#include <map>

#include "json_cursor.h"
#include "numbers.h"
#include "utf8.h"

namespace feedframe::json {
namespace {

class Surveyor {
 public:
  explicit Surveyor(SurveyLimits limits) : limits_(limits) { add(-1, std::nullopt); }

  std::vector<Place> places;

  void row(size_t row, Bytes record) {
    Cursor in = open_row(record), ahead = in;
    if (ahead.skip(); !ahead.at_end()) Cursor::fail();  // first, so that a broken row leaves no trace
    row_ = row;
    value(in, 0, 0);
  }

 private:
  struct Children {
    std::map<std::string, int, std::less<>> members;
    int items = 0;
  };

  int add(int parent, std::optional<std::string> key) {
    places.push_back({parent, std::move(key), {}});
    places.back().first_rows.fill(-1);
    children_.emplace_back();
    return places.size() - 1;
  }

  void see(int place, Seen what) {
    if (int64_t& first = places[place].first_rows[what]; first < 0) first = row_;
  }

  void integer(int place, std::string_view text) {
    int64_t value;
    uint64_t large;
    if (!parse(text, value)) return see(place, parse(text, large) ? kUnsigned : kHuge);
    see(place, value < 0 ? kNegative : kInteger);
    if (value > int64_t{1} << 53 || value < -(int64_t{1} << 53)) see(place, kWide);
  }

  void member(Cursor& in, int place, std::string_view key, size_t depth) {
    auto& members = children_[place].members;
    auto found = members.find(key);
    if (found == members.end()) {
      check_utf8(as_bytes(key), -1);
      if (places.size() > limits_.places) return see(0, kTooManyKeys), void(in.skip());
      if (place && members.size() >= limits_.keys) return see(place, kTooManyKeys), void(in.skip());
      found = members.emplace(key, add(place, std::string(key))).first;
    }
    value(in, found->second, depth + 1);
  }

  void value(Cursor& in, int place, size_t depth) {
    uint8_t c = in.peek();
    if (depth > limits_.depth) {
      see(place, kTooDeep), in.skip();
    } else if (c == '{') {
      see(place, kObject);
      in.members(scratch_, [&](std::string_view key) { member(in, place, key, depth); });
    } else if (c == '[') {
      see(place, kList);
      int& items = children_[place].items;
      if (!items) items = add(place, std::nullopt);
      in.items([&] { value(in, items, depth + 1); });
    } else if (c == '"') {
      see(place, is_not_finite(in.string(scratch_)) ? kNotFinite : kText);
    } else if (Number number = in.number(); !number.text.empty()) {
      number.whole ? integer(place, number.text) : see(place, kFloat);
    } else if (in.skip(); c != 'n') {
      see(place, kBool);
    }
  }

  SurveyLimits limits_;
  std::deque<Children> children_;  // by place
  Buffer<uint8_t> scratch_;
  int64_t row_ = 0;
};

}  // namespace

Survey survey(const Records& records, SurveyLimits limits) {
  Surveyor surveyor(limits);
  auto faults = for_each_record(records, true, [&](size_t row, Bytes record) { surveyor.row(row, record); });
  return {std::move(surveyor.places), std::move(faults)};
}

}  // namespace feedframe::json
