#include "khop/pipeline/subgraphs.h"

#include <nanobind/stl/pair.h>

#include "common.h"
#include "khop/sample/budget.h"

namespace khop::bindings {

void bind_subgraphs(nb::module_& m) {
  nb::class_<NodeGroups>(m, "NodeGroups")
      .def(nb::init<Array<Offset>, Array<NodeId>>(), "starts"_a, "members"_a);
  m.def(
      "group_nodes",
      [](const Context& context, const Array<Offset>& labels, Offset count) {
        const NodeGroups groups = group_nodes(context, labels, count);
        return std::pair(groups.starts, groups.members);
      },
      "context"_a, "labels"_a, "count"_a, ReleaseGil());
  m.def("edge_between_groups", &edge_between_groups, "context"_a, "graph"_a, "starts"_a,
        ReleaseGil());
  m.def("group_epoch", &group_epoch, "schedule"_a, "groups"_a, "chosen"_a, "places"_a, "excluded"_a,
        ReleaseGil());

  nb::class_<SaintOptions>(m, "SaintOptions")
      .def(nb::init<Matrix, Offset, Offset, InputPlaces, std::vector<Array<Offset>>>(), "roots"_a,
           "walk_length"_a, "steps"_a, "places"_a, "excluded"_a);
  m.def("saint_epoch", &saint_epoch, "schedule"_a, "graph"_a, "options"_a, ReleaseGil());
  m.def(
      "count_appearances",
      [](const Context& context, const Graph& graph, const Epoch& epoch) {
        const Appearances counts = count_appearances(context, graph, epoch);
        return std::pair(counts.nodes, counts.edges);
      },
      "context"_a, "graph"_a, "epoch"_a, ReleaseGil());

  m.def("nodes_by_budget", &nodes_by_budget, "graph"_a, "counts"_a, "seeds"_a, ReleaseGil());
}

}  // namespace khop::bindings
