// Batches of target links, with negatives.
#pragma once

#include <functional>

#include "khop/pipeline/epoch.h"

namespace khop {

struct NodePair {
  Offset source;
  Offset destination;  // negative in a query for all edges from the source
};

struct FoundEdge {
  Offset query;
  Offset destination;
  Time time;  // the least Time for an edge without one
  Offset position;
};

// The edges of a relation that match each query, in order of query.
std::vector<FoundEdge> find_edges(const Graph& graph, int relation,
                                  std::span<const NodePair> queries);
using EdgeFinder = std::function<std::vector<FoundEdge>(int relation, std::span<const NodePair>)>;

// Equal for two relations with the same pairs, the same number of times each.
std::uint64_t pair_fingerprint(const Context& context, const Graph& graph, int relation,
                               bool reversed);

struct HiddenEdges {
  int relation;
  Array<Offset> ids;  // one for each target
};

// The pairs to predict between two node types.
struct LinkTargets {
  int source_type = 0;
  int destination_type = 0;
  Array<Offset> sources = {};
  Array<Offset> destinations = {};
  Array<Time> times = {};
  // A negative is never an edge of this relation, nor a target; -1 lets it be any pair.
  int avoided_relation = -1;
  // Where a batch's targets are hidden: as they are, as their reverses, and by edge id.
  std::vector<int> hidden_in = {};
  std::vector<int> hidden_reversed_in = {};
  std::vector<HiddenEdges> hidden_edges = {};
  // How likely each node is to be a negative's end; empty for equally.
  Array<double> source_weights = {};
  Array<double> destination_weights = {};
  // Hides the reverses in each relation of LinkOptions::exposed that runs the other way, too. Among
  // many relations, listing those for each input would take the square of their number.
  bool reverses_anywhere = false;
};

struct LinkOptions {
  double negatives = 1;       // for each target; a batch rounds its total up
  bool draw_sources = false;  // a negative gets a new source too, and not only a new destination
  bool fixed = false;         // a target has the same negatives in every epoch
  bool disjoint = false;  // each end is its own seed; otherwise the seeds are sorted and distinct
  std::vector<int> exposed = {};  // see LinkTargets::reverses_anywhere
};

// Checks the targets and indexes them once, for all epochs.
class LinkTask {
 public:
  // `excluded` is as in Seeds, and applies to every batch.
  LinkTask(Graph graph, const std::vector<LinkTargets>& inputs, LinkOptions options,
           std::vector<Array<Offset>> excluded);

  // Edges are looked up in the graph unless `finder` is given. Every batch calls that equally
  // often.
  std::shared_ptr<Epoch> epoch(const Schedule& schedule, EdgeFinder finder = nullptr) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace khop
