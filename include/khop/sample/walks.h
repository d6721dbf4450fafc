// Random walks. docs/samplers.md gives the meaning of each option.
#pragma once

#include "khop/sample/gpu.h"

namespace khop {

struct WalkOptions {
  Offset length = 0;
  std::vector<int> metapath = {0};  // step i follows the relation metapath[i % size]
  double p = 1;
  double q = 1;
  double restart = 0;
  std::vector<double> stops = {};  // [step], or empty: the chance of ending in place of that step
  bool weighted = false;
  bool with_edge_ids = false;
  std::uint64_t random_seed = 0;
  std::vector<Array<Offset>> excluded = {};  // as in Seeds
};

// Row after row. Both hold -1 after a walk has ended, and `edge_ids` also for a restart.
struct Walks {
  Array<Offset> nodes;     // length + 1 for each start
  Array<Offset> edge_ids;  // length for each start, if asked for
};

// A walk steps from a node to the source of an edge that points at it. `starts` are in host memory.
Walks random_walks(const Context& context, const Graph& graph, const WalkOptions& options,
                   const Array<Offset>& starts);
// The same bits on a GPU.
Walks random_walks(const Context& context, const ResidentGraph& graph, const WalkOptions& options,
                   const Array<Offset>& starts);

struct VisitOptions {
  Offset length = 0;      // of a walk
  Offset walks = 1;       // consecutive ones that share their start
  Offset period = 1;      // only every so many steps count
  Offset most = 0;        // nodes to keep for each start
  bool of_start = false;  // whether a return to the start counts
};

struct Visits {
  Array<Offset> pairs;  // every visited node, and then the start of each
  Array<Offset> counts;
};

// For each start in turn, the nodes that its walks visit most, with ties to the lower id.
Visits most_visited(const Context& context, const Array<Offset>& walks,
                    const VisitOptions& options);

}  // namespace khop
