// Sampling a graph whose neighbour lists are spread over partitions. A list's owner draws from it
// with the asker's random stream, so the result has the bits of the unpartitioned sample.
#pragma once

#include "khop/cluster/network.h"
#include "khop/pipeline/links.h"
#include "khop/sample/gpu.h"

namespace khop {

struct Partition {
  // Checks the arrays. `num_edges` counts each relation's edges in the whole graph.
  Partition(const Context& context, int site, Graph graph, std::vector<Array<Offset>> global_ids,
            const std::vector<Offset>& num_edges);

  int site;
  Graph graph;  // all nodes, and the edges that point at those that the partition owns
  std::vector<Array<Offset>> global_ids;  // [relation][local edge id], ascending
  std::vector<SelfLoops> self_loops;      // [relation]
};

// A relation's eligible degrees for each node of its destination type in a sample.
struct Degrees {
  Array<Offset> all;
  Array<Offset> without_loops;
};

// The GPU with which a rank draws from its partitions' lists, for itself and for the others.
struct PartitionsOnGpu {
  Context context;
  std::vector<ResidentGraph> graphs;  // in the order of PartitionedGraph::local
};

// Here an edge's position, in Seeds::excluded and in FoundEdge, is its id in the whole graph.
// Every method is a collective.
struct PartitionedGraph {
  Network network;
  std::vector<Array<NodeId>> owners;  // [node type][node]
  std::vector<Partition> local;       // those that this rank serves, one at least

  Sample sample(const SampleOptions& options, const Seeds& seeds,
                const PartitionsOnGpu* gpu = nullptr) const;
  std::vector<Degrees> eligible_degrees(const SampleOptions& options, const Seeds& seeds,
                                        const Sample& drawn) const;
  std::vector<FoundEdge> find_edges(int relation, std::span<const NodePair> queries) const;
  // Rows for a sample's edges. `columns` has, for each local partition, rows by local edge id.
  std::vector<Column> gather_edges(int relation, const std::vector<std::vector<Column>>& columns,
                                   const Sample& drawn) const;
};

}  // namespace khop
