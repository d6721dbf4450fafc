// Epochs whose batches are subgraphs. A plan's seeds are all of its subgraph's nodes, in which the
// sampler then finds the edges.
#pragma once

#include "khop/pipeline/epoch.h"

namespace khop {

// Sets of one type's nodes: group g has members[starts[g]] and up to starts[g + 1].
struct NodeGroups {
  Array<Offset> starts;
  Array<NodeId> members = {};  // empty where each equals its position
};

// Groups nodes by their labels, which must be 0 to count - 1.
NodeGroups group_nodes(const Context& context, const Array<Offset>& labels, Offset count);

// The id of an edge between two groups of consecutive nodes, or -1.
Offset edge_between_groups(const Context& context, const Graph& graph, const Array<Offset>& starts);

// [node type][node]: its position among a loader's inputs, or -1.
using InputPlaces = std::vector<Array<Offset>>;

// Each batch joins some of the groups in `chosen`; `groups` has an entry for each node type. With
// `places` the input ids are those of the batch's nodes, and otherwise positions in `chosen`.
std::shared_ptr<Epoch> group_epoch(const Schedule& schedule, std::vector<NodeGroups> groups,
                                   Array<Offset> chosen, InputPlaces places,
                                   std::vector<Array<Offset>> excluded);

// GraphSAINT (Zeng et al., 2020), on a graph of one relation within one node type.
struct SaintOptions {
  Matrix roots;  // a batch draws Schedule::batch_size of these ids, with replacement
  Offset walk_length = 0;
  Offset steps = 0;
  InputPlaces places = {};
  std::vector<Array<Offset>> excluded = {};
};

// Each batch has the nodes that walks from its roots visit, in order of id.
std::shared_ptr<Epoch> saint_epoch(const Schedule& schedule, Graph graph, SaintOptions options);

// In how many of an epoch's subgraphs each node and each edge of a plain graph appears.
struct Appearances {
  Array<Offset> nodes;
  Array<Offset> edges;
};
Appearances count_appearances(const Context& context, const Graph& graph, const Epoch& epoch);

}  // namespace khop
