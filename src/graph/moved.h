// Finding a node's list in a graph that has been appended to.
#pragma once

#include "graph/view.h"

namespace khop {

// A relation has two sides, its first arrays and its moved lists, and a node's list is on one.
struct ListMap {
  static constexpr int kLeafBits = 6;
  static constexpr int kMiddleBits = 8;
  static constexpr Offset kLeafSize = Offset{1} << kLeafBits;
  static constexpr Offset kMiddleSize = Offset{1} << kMiddleBits;

  // An entry is where a page starts. The page at 0 is all zeros, so it serves as any empty one.
  const std::int32_t* pages = nullptr;  // null if nothing has moved
  Offset root = 0;
  Offset root_size = 0;
  Offset base_nodes = 0;

  KHOP_HOST_DEVICE const std::int32_t* entry_of(Offset node) const {
    const Offset top = node >> (kLeafBits + kMiddleBits);
    const Offset middle = top < root_size ? pages[root + top] : 0;
    return pages + pages[middle + ((node >> kLeafBits) & (kMiddleSize - 1))] +
           (node & (kLeafSize - 1));
  }
  // The list's place in the moved side's `indptr`, or -1 if it is at `node` in the first arrays.
  KHOP_HOST_DEVICE Offset moved_list(Offset node) const {
    if (pages == nullptr) return -1;
    const Offset slot = *entry_of(node);
    return slot != 0 || node >= base_nodes ? 2 * slot : -1;
  }
};

inline ListMap map_of(const MovedLists& moved) {
  return {moved.pages.data(), moved.root, moved.root_size, moved.base_nodes};
}

inline RelationView view_of(const MovedLists& moved, const std::vector<NodeType>& types) {
  RelationView view = view_of(moved.lists, types);
  view.num_edges = 0;  // nothing may be read past a list's end, where an append may be writing
  return view;
}

}  // namespace khop
