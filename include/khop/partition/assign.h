// Deciding which part owns each node. A part holds the edges that point at its nodes. Every result
// depends on the arguments alone, and not on the thread count.
#pragma once

#include "khop/graph/graph.h"

namespace khop {

using Owners = std::vector<Array<std::int32_t>>;  // [node type][node]: its part

struct PartitionOptions {
  int parts = 1;
  std::vector<Array<Offset>> seeds = {};  // [node type]: the training seeds; a repeat counts once
  std::uint64_t random_seed = 0;
};

// Ignores the edges, and so cuts about 1 - 1 / parts of them.
Owners assign_by_hash(const Context& context, const Graph& graph, const PartitionOptions& options);

// Cuts few edges, and aims to keep each part's nodes, edges and seeds within 3% of the mean. It
// reads the edges in sequential passes, on one thread, in memory proportional to the nodes.
Owners assign_by_streaming(const Context& context, const Graph& graph,
                           const PartitionOptions& options);

// Brings an assignment to that balance in the same way, cutting as few more edges as it can.
Owners rebalance(const Context& context, const Graph& graph, const PartitionOptions& options,
                 const Owners& owners);

struct PartitionSizes {
  std::vector<Offset> nodes, edges, seeds;  // [part]
  Offset cut = 0;                           // edges whose ends have different owners
};

PartitionSizes measure_parts(const Context& context, const Graph& graph,
                             const PartitionOptions& options, const Owners& owners);

// A graph as METIS takes it: node types are numbered one after another, and each pair of
// neighbours is listed once from either side, without self-loops.
struct UndirectedGraph {
  Array<Offset> indptr, indices;
  Array<Offset> weights;  // [node]: its shares of the nodes, edges and seeds, summed and scaled
};

UndirectedGraph undirected_graph(const Context& context, const Graph& graph,
                                 const PartitionOptions& options);

}  // namespace khop
