// What attention's two passes share.
#pragma once

#include "khop/ops/attend.h"
#include "ops/cpu/panels.h"
#include "ops/cpu/schedule.h"

namespace khop::cpu {

// A layer's sizes. Making this checks the arguments that both passes take.
struct AttentionShape {
  AttentionShape(const Context& context, const Adjacency& adjacency, const Attention& layer,
                 const Matrix& shares);

  Offset heads;
  Offset in;
  Offset out;
  Offset step;  // from one row of all heads' sums to the next
};

// Calls visit(rows) on blocks of the destinations in [first, last) that the layer writes.
template <class Visit>
void for_each_block(const AdjacencyView& adjacency, const Attention& layer, Offset first,
                    Offset last, const Visit& visit) {
  std::vector<Offset> rows;
  for (Offset row = first; row < last; ++row) {
    if (!layer.finish.add || adjacency.degree(row) > 0) rows.push_back(row);
    if (std::ssize(rows) == kBlockRows || (row + 1 == last && !rows.empty())) {
      visit(rows);
      rows.clear();
    }
  }
}

// The source rows of one destination's list. A window takes its destinations in order.
inline RowSlices list_rows(RowWindow& window, const AdjacencyView& adjacency, Offset row,
                           Offset width) {
  const Piece list{row, adjacency.indptr[row], adjacency.indptr[row + 1], -1};
  return {window.rows_of(list), list.last - list.first, 0, width};
}

// Points `pointers` at rows of `width` that lie end to end.
inline float* const* point_at(float* first, Offset width, std::vector<float*>& pointers) {
  for (Offset i = 0; i < std::ssize(pointers); ++i) pointers[i] = first + i * width;
  return pointers.data();
}

template <class T>
T* at_least(std::vector<T>& buffer, Offset size) {
  if (std::ssize(buffer) < size) buffer.resize(size);
  return buffer.data();
}

}  // namespace khop::cpu
