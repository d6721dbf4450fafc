// Binary heaps of Offsets with the greatest on top, which need neither recursion nor scratch.
#pragma once

#include "khop/base/types.h"

namespace khop {

// Puts `value` in the free place `at`, or lower.
template <class Less>
KHOP_HOST_DEVICE void sink(Offset* heap, Offset size, Offset at, Offset value, const Less& less) {
  for (Offset child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
    if (child + 1 < size && less(heap[child], heap[child + 1])) ++child;
    if (!less(value, heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = value;
}

template <class Less>
KHOP_HOST_DEVICE void build_heap(Offset* values, Offset size, const Less& less) {
  for (Offset at = size / 2; at-- > 0;) sink(values, size, at, values[at], less);
}

KHOP_HOST_DEVICE inline void sort_offsets(Offset* values, Offset count) {
  const auto less = [](Offset a, Offset b) { return a < b; };
  build_heap(values, count, less);
  for (Offset size = count - 1; size > 0; --size) {
    const Offset value = values[size];
    values[size] = values[0];
    sink(values, size, 0, value, less);
  }
}

}  // namespace khop
