// k-hop neighbour sampling. docs/sampling.md gives the meaning of each option.
#pragma once

#include <optional>
#include <vector>

#include "khop/graph/graph.h"

namespace khop {

inline constexpr Offset kAllNeighbours = -1;

struct SampleOptions {
  std::vector<std::vector<Offset>> fanouts;  // [relation][hop]; hop 0 applies to the seeds
  bool replace = false;
  bool weighted = false;
  bool disjoint = false;
  bool induced = false;
  bool resample = false;
  bool timed = false;  // the seeds carry times; implies `disjoint`
  bool inclusive = false;
  bool latest = false;
  std::optional<Time> window = {};
  bool labor = false;
  bool subgraph = false;  // every layer will take all the edges; needs `induced`

  bool operator==(const SampleOptions&) const = default;
  Offset hops() const { return fanouts.empty() ? 0 : std::ssize(fanouts.front()); }
  bool has_roots() const { return disjoint || timed; }
};

// What one sample starts from, in host memory. A root is a seed's position, counted through the
// types in order.
struct Seeds {
  std::vector<Array<Offset>> ids;  // [node type]
  std::uint64_t random_seed = 0;
  Array<Time> times = {};  // [root], when timed
  // [relation], or empty: positions from Graph::positions_of that must not be drawn.
  std::vector<Array<Offset>> excluded = {};
};

struct SampledNodes {
  Array<Offset> ids;
  Array<Offset> roots;          // when disjoint
  std::vector<Offset> per_hop;  // the seeds, then each hop's new nodes
};

// Edges in order of hop and destination. Induced edges follow the drawn ones.
struct SampledEdges {
  Array<Offset> index;  // every source's row among the nodes, then every destination's
  Array<Offset> ids;
  // Where the draws start for each destination of each hop, and where the last ends. Unless hops
  // resample, each node is a destination once, and this is the CSC indptr of the drawn edges.
  Array<Offset> offsets;
  std::vector<Offset> per_hop;
};

struct Sample {
  std::vector<SampledNodes> nodes;  // [node type]
  std::vector<SampledEdges> edges;  // [relation]
};

void check_options(const Graph& graph, const SampleOptions& options);
void check_seeds(const Graph& graph, const SampleOptions& options, const Seeds& seeds);

// Checks its arguments and samples on the calling thread. Any number of threads may do so at once.
Sample sample(const Graph& given, const SampleOptions& options, const Seeds& seeds);

// For each of `ids`, nodes of the relation's destination type, how many edges it could draw from.
// `roots` may be empty unless the options are timed. The edges in `loops` do not count.
Array<Offset> eligible_degrees(const Context& context, const Graph& graph, int relation,
                               const SampleOptions& options, const Seeds& seeds,
                               const Array<Offset>& ids, const Array<Offset>& roots,
                               const SelfLoops& loops = {});

}  // namespace khop
