#include "json_decode.h"

#include <deque>
#include <unordered_map>

#include "json_cursor.h"
#include "numbers.h"
#include "utf8.h"

namespace feedframe::json {
namespace {

constexpr size_t kMostNewKeys = 16;

// A row, or an item of a list. Every column within it gets one entry at that level: a value, a list or a null.
struct Slot {
  size_t level;
  uint64_t id;
};

struct Builder : Column {
  Wanted wanted;
  std::vector<uint64_t> last_slots;  // by level
  bool noted = false;

  explicit Builder(Wanted wanted) : wanted(wanted), last_slots(wanted.depth + 1) {
    levels.resize(wanted.depth + 1);
    for (Level& level : levels) level.offsets.push(0);
  }

  bool is_text() const { return wanted.type <= Type::kBytes; }
  size_t width() const { return wanted.type == Type::kBool ? 1 : 8; }
  bool has(Slot slot) const { return last_slots[slot.level] == slot.id; }

  // Ends an entry, whose items or bytes have been added.
  void close(Slot slot, bool valid) {
    Level& level = levels[slot.level];
    level.valid.push(valid);
    last_slots[slot.level] = slot.id;
    if (slot.level < wanted.depth) {
      level.offsets.push(levels[slot.level + 1].valid.size());
    } else if (is_text()) {
      level.offsets.push(values.size());
    } else if (!valid) {
      std::memset(values.grow(width()), 0, width());
    }
  }

  void take_back(Slot slot) {
    size_t count = levels[slot.level].valid.size() - 1;
    for (size_t i = slot.level; i < levels.size(); ++i) {
      levels[i].valid.shrink(count);
      if (i < wanted.depth || is_text()) levels[i].offsets.shrink(count + 1), count = levels[i].offsets[count];
    }
    values.shrink(is_text() ? count : count * width());
    last_slots[slot.level] = 0;
  }
};

struct Node {
  std::string_view key;
  Node* parent = nullptr;
  std::unordered_map<std::string_view, Node*> children = {};
  std::vector<int> columns = {};  // that are wanted, here or below
  bool is_column = false;
  Node *first = nullptr, *next = nullptr;  // the child, and the sibling, that came there last time
  uint64_t last_object = 0;

  std::string name_of(std::string_view child) const {
    return parent ? parent->name_of(key) + "." + std::string(child) : std::string(child);
  }
};

class Decoder {
 public:
  Decoder(const std::vector<Wanted>& wanted, const std::vector<Route>& routes, size_t total_bytes)
      : builders(wanted.begin(), wanted.end()), nodes_(1), total_bytes_(total_bytes) {
    for (auto& [keys, column] : routes) {
      if (column >= std::ssize(wanted) || keys.empty()) throw std::invalid_argument("a route leads to no column");
      Node* node = &nodes_[0];
      for (size_t i = 0;; ++i) {
        auto& columns = node->columns;
        if (column >= 0 && (columns.empty() || columns.back() != column)) columns.push_back(column);
        if (i == keys.size()) break;
        Node*& child = node->children[keys[i]];
        node = child = child ? child : &nodes_.emplace_back(Node{keys[i], node});
      }
      node->is_column = true;
    }
    for (Node& node : nodes_) {
      if (node.is_column && (node.columns.size() > 1 || !node.children.empty()))
        throw std::invalid_argument("routes overlap");
    }
  }

  std::vector<Builder> builders;
  std::vector<Fault> notes;

  void row(size_t row, Bytes record) {
    row_ = row;
    if (!planned_ && bytes_so_far_ > total_bytes_ / 32) plan_ahead();
    bytes_so_far_ += record.size();
    Cursor in = open_row(record);
    Slot slot{0, ++ids_};
    try {
      object(in, nodes_[0], slot);
    } catch (const Fault&) {  // broken syntax comes first, wherever it is
      if (in = open_row(record), in.skip(); in.at_end()) throw;
      Cursor::fail();
    }
    if (!in.at_end()) Cursor::fail();
    fill(nodes_[0], slot);
  }

 private:
  [[noreturn]] static void misfit(Cursor at, int column, const char* code = "type") {
    throw Fault{code, std::string(as_text(at.skip()).substr(0, 200)), column};
  }

  // Makes room for the rest at the rate so far, so that the values are seldom moved again.
  void plan_ahead() {
    double rest = 1.125 * (total_bytes_ - bytes_so_far_) / bytes_so_far_;
    for (Builder& each : builders) each.values.reserve(each.values.size() * rest);
    planned_ = true;
  }

  void fill(const Node& node, Slot slot) {
    for (int column : node.columns) {
      if (!builders[column].has(slot)) builders[column].close(slot, false);
    }
  }

  void object(Cursor& in, Node& node, Slot slot) {
    uint64_t id = ++ids_;
    Node** expected = &node.first;
    in.members(scratch_, [&](std::string_view key) {
      if (!*expected || (*expected)->key != key) {
        auto found = node.children.find(key);
        if (found == node.children.end()) return unknown(in, node, key);
        *expected = found->second;
      }
      Node& child = **expected;
      expected = &child.next;
      if (child.columns.empty()) return void(in.skip());
      if (std::exchange(child.last_object, id) == id) {
        for (int column : child.columns) {
          if (builders[column].has(slot)) builders[column].take_back(slot);
        }
      }
      value(in, child, slot);
    });
  }

  void unknown(Cursor& in, const Node& node, std::string_view key) {
    check_utf8(as_bytes(key), -1);
    std::string_view text = as_text(in.skip());
    if (new_keys_ == kMostNewKeys || text == "null" || text == "[]" || text == "{}") return;
    notes.push_back({"new_key", node.name_of(key), -1, row_});
    ++new_keys_;
  }

  void value(Cursor& in, Node& node, Slot slot) {
    if (in.take("null")) return;
    int first = node.columns[0];
    if (node.is_column && slot.level == builders[first].wanted.depth) {
      Cursor start = in;
      if (builders[first].has(slot)) misfit(start, first, "twice");
      if (!scalar(in, first)) misfit(start, first);
      builders[first].close(slot, true);
    } else if (in.peek() == '[') {
      list(in, node, slot);
    } else if (in.peek() == '{' && !node.is_column) {
      object(in, node, slot);
    } else {
      misfit(in, first);
    }
  }

  void list(Cursor& in, Node& node, Slot slot) {
    for (int column : node.columns) {
      if (slot.level == builders[column].wanted.depth) misfit(in, column);
      if (builders[column].has(slot)) misfit(in, column, "twice");
    }
    in.items([&] {
      Slot item{slot.level + 1, ++ids_};
      value(in, node, item);
      fill(node, item);
    });
    for (int column : node.columns) builders[column].close(slot, true);
  }

  bool text(Cursor& in, int column) {
    Builder& out = builders[column];
    size_t start = out.values.size();
    if (in.peek() == '"') {
      in.met_lone_surrogate = false;
      in.append_string(out.values, out.wanted.type == Type::kBytes);
      if (in.met_lone_surrogate && !std::exchange(out.noted, true)) notes.push_back({"surrogate", "", column, row_});
    } else if (out.wanted.lenient) {
      Bytes written = in.skip();
      out.values.append(written.data(), written.size());
    } else {
      return false;
    }
    if (out.wanted.type == Type::kStr) check_utf8({out.values.data() + start, out.values.size() - start}, column);
    return true;
  }

  bool scalar(Cursor& in, int column) {
    Builder& out = builders[column];
    auto [type, _, lenient] = out.wanted;
    if (out.is_text()) return text(in, column);
    if (type == Type::kBool) {
      bool yes = in.take("true");
      out.values.push(yes);
      return yes || in.take("false");
    }
    if (in.peek() != '"') return add_number(in.number(), out);
    std::string_view text = in.string(scratch_);
    Number number = Cursor(as_bytes(text)).number();
    return (lenient || is_not_finite(text)) && number.text.size() == text.size() && add_number(number, out);
  }

  static bool add_number(Number number, Builder& out) {
    auto add = [&](auto value, std::string_view text) {
      return parse(text, value) && (out.values.append(&value, sizeof value), true);
    };
    std::string_view text = number.text;
    if (out.wanted.type == Type::kFloat64) {
      std::string_view digits = text.substr(text.starts_with('-'));
      bool may_round = number.whole && (digits.size() > 16 || (digits.size() == 16 && digits > "9007199254740992"));
      return (out.wanted.lenient || !may_round) && add(0.0, text);
    }
    if (size_t last = number.whole ? text.npos : text.find_last_not_of('0'); last != text.npos && text[last] == '.') {
      text = text.substr(0, last);  // 7.0, as pandas writes integers that have gaps among them
    }
    return out.wanted.type == Type::kInt64 ? add(int64_t{}, text) : add(uint64_t{}, text == "-0" ? "0" : text);
  }

  std::deque<Node> nodes_;
  Buffer<uint8_t> scratch_;
  uint64_t ids_ = 0;
  int64_t row_ = 0;
  size_t total_bytes_, bytes_so_far_ = 0, new_keys_ = 0;
  bool planned_ = false;
};

}  // namespace

Decoded decode(const Records& records, const std::vector<Wanted>& wanted, const std::vector<Route>& routes,
               bool all_faults) {
  Decoder decoder(wanted, routes, records.total_bytes());
  Decoded out;
  out.faults = for_each_record(records, all_faults, [&](size_t row, Bytes record) { decoder.row(row, record); });
  for (Column& column : decoder.builders) out.columns.push_back(std::move(column));
  out.notes = std::move(decoder.notes);
  return out;
}

}  // namespace feedframe::json
