// Deciding which rows to cache, and where. These are pure functions: every rank gets one answer.
#pragma once

#include "khop/base/gpu.h"
#include "khop/sample/sample.h"

namespace khop {

// How many edges of the relation leave each node.
Array<Offset> out_degrees(const Context& context, const Graph& graph, int relation);

// For each node type, the chance that a batch of `batch_size` of the seeds reaches each node, as
// if draws were uniform and independent.
std::vector<Array<float>> access_probability(const Context& context, const Graph& graph,
                                             const SampleOptions& options, const Seeds& seeds,
                                             Offset batch_size);

struct CachePlan {
  Array<NodeId> slots;              // as in Table
  std::vector<Array<Offset>> rows;  // [shard]: the ids that it holds, in order
};

// Deals the rows of highest score to the shards in turn, so that they are read equally often. Ties
// go to the smaller id.
CachePlan plan_cache(const Array<double>& scores, Offset rows_per_shard, int shards);

// Splits `devices` into groups in which every pair has peer access over NVLink, largest first.
std::vector<std::vector<int>> find_cliques(const Topology& links, std::vector<int> devices);

}  // namespace khop
