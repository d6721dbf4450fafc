// Batches of a few fixed shapes, so that a step over them can be captured once and replayed.
//
// The seeds and each hop's new nodes are followed by at least one padding row, a copy of the first
// seed. Each hop's edges are followed by padding edges with the id 0, which join only padding rows.
// So no message reaches a true row from the padding. Its roots are padding seeds too.
#pragma once

#include "khop/pipeline/epoch.h"

namespace khop {

inline constexpr Offset kMaxPaddedHops = 8;

// For a graph of one node type and one relation with edges, and a sample that is neither induced
// nor resampled.
struct Padding {
  Offset batch_size = 0;
  // A typical batch's new nodes and edges in each hop. The shapes are these, a little larger, times
  // the powers of 1.25, and a batch takes the least that holds it.
  std::vector<Offset> nodes;
  std::vector<Offset> edges;

  // Enough extra seeds that the first hop's padding edges make no hubs of them.
  Offset seed_rows() const { return batch_size + batch_size / 16 + 1; }

  // For a plan whose seeds have been used. The input id of a padding row is -1, and so is that of
  // every row of a repeated batch.
  void apply(BatchPlan& plan) const;
  // On the host or on a GPU, wherever the context and the sample are.
  Sample apply(const Context& context, const Sample& sample) const;
};

}  // namespace khop
