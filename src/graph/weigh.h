#pragma once

#include "khop/graph/graph.h"

namespace khop {

// Fills a relation's `cumulative_weights` and `zeros_before` from weights in order of edge id,
// which are float32 or float64. Without any, it does nothing.
void weigh(const Context& context, Relation& relation, const std::vector<NodeType>& types,
           const Matrix& weights);

// Writes one list's running sums.
void sum_list(std::span<const double> weights, Offset* sums);

}  // namespace khop
