#pragma once

#include <algorithm>
#include <span>

#include "base/cpu/kernels.h"
#include "features/view.h"

namespace khop::cpu {

// pointers[i] = table.row(index_of(i)) for i below `count`, which is positive. Any further
// pointers repeat the last, as the padding that the kernels prefetch through.
template <class IndexOf>
void find_rows(const TableView& table, Offset count, std::span<const std::byte*> pointers,
               IndexOf index_of) {
  const std::byte* rows = table.rows;
  const Offset stride = table.stride;
  const Offset* ids = table.ids;
  if (table.slots != nullptr) {
    for (Offset i = 0; i < count; ++i) pointers[i] = table.row(index_of(i));
  } else if (ids != nullptr) {
    for (Offset i = 0; i < count; ++i) pointers[i] = rows + ids[index_of(i)] * stride;
  } else {
    for (Offset i = 0; i < count; ++i) pointers[i] = rows + index_of(i) * stride;
  }
  std::fill(pointers.begin() + count, pointers.end(), pointers[count - 1]);
}

}  // namespace khop::cpu
