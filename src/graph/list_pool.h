#pragma once

#include <mutex>

#include "graph/moved.h"

namespace khop {

// The memory of one relation's moved lists, which all graphs that grew from one base share. What a
// graph can reach is never written again, so readers take no lock.
class ListPool {
 public:
  // `earlier` with these edges, which are checked already and get ids from `first_id`.
  MovedLists append(const Context& context, const Relation& base, MovedLists earlier,
                    const std::vector<NodeType>& types, const NewEdges& added, Offset first_id);
  Offset bytes();

 private:
  struct Change;
  std::int32_t new_page(Offset size, Offset copied, Offset from);
  void reserve(Offset positions, Offset slots, const NewEdges& added);
  void place(std::vector<Change>& changes, MovedLists& moved, Offset nodes);

  std::mutex mutex_;
  Relation lists_;
  Array<std::int32_t> pages_;
  // Up to where each slot's list may grow in place. The first append to use that room takes it.
  std::vector<Offset> limits_ = {0};
  Offset used_positions_ = 0;
  Offset used_pages_ = ListMap::kMiddleSize;
};

// Weight i of two pieces, each of float32 or float64.
double weight_of(const NewEdges& edges, Offset id);

// Makes `array` at least this long, and at least twice as long if it must grow at all.
template <class T>
void make_room(Array<T>& array, Offset used, Offset size) {
  if (size <= array.size()) return;
  const auto larger = zeroed_array<T>(std::max(size, 2 * array.size()));
  std::copy_n(array.begin(), std::min(used, array.size()), larger.begin());
  array = larger;
}

}  // namespace khop
