#include "khop/graph/graph.h"

#include <nanobind/stl/pair.h>

#include "arrays.h"
#include "khop/base/error.h"
#include "khop/graph/history.h"
#include "khop/graph/pairs.h"
#include "khop/graph/select.h"

namespace khop::bindings {
namespace {

template <class MaybeConstRelation, class Visit>
void for_each_array(MaybeConstRelation& relation, const Visit& visit) {
  visit("indptr", relation.indptr);
  visit("indices", relation.indices);
  visit("edge_ids", relation.edge_ids);
  visit("times", relation.times);
  visit("cumulative_weights", relation.cumulative_weights);
  visit("zeros_before", relation.zeros_before);
}

// Entries that are not the engine's, such as "weights", are passed over.
Relation relation_of(int source_type, int destination_type, const Arrays& arrays) {
  Relation relation{source_type, destination_type};
  for_each_array(relation, [&](const char* name, auto& array) {
    if (arrays.contains(name) && !nb::try_cast(arrays[name], array)) {
      fail<TypeError>(name, " must be a contiguous vector of ", 8 * sizeof(array[0]),
                      "-bit integers");
    }
  });
  return relation;
}

Arrays selected_arrays(const Context& context, const Graph& graph, int relation,
                       const Array<Offset>& ids, std::optional<Matrix> weights) {
  Relation kept;
  {
    const WithoutGil released;
    if (weights) weights = select_weights(context, *weights, ids);
    kept = select_edges(context, graph, relation, ids, weights.value_or(Matrix()));
  }
  return arrays_of(kept, weights);
}

}  // namespace

Arrays arrays_of(const Relation& relation, const std::optional<Matrix>& weights) {
  nb::dict arrays;
  const auto add = [&](const char* name, const Matrix& vector) {
    const nb::object tensor = nb::steal(to_tensor(vector, 1));
    if (!tensor) throw nb::python_error();
    arrays[name] = tensor;
  };
  for_each_array(relation, add);
  if (weights) add("weights", *weights);
  return arrays;
}

void bind_graph(nb::module_& m) {
  nb::class_<NodeType>(m, "NodeType")
      .def(nb::init<std::string, Offset>(), "name"_a, "count"_a)
      .def_ro("count", &NodeType::count)
      .def_rw("times", &NodeType::times);

  nb::class_<EdgeList>(m, "EdgeList")
      .def(nb::init<int, int, Matrix>(), "source_type"_a, "destination_type"_a, "sources"_a)
      .def_rw("destinations", &EdgeList::destinations)
      .def_rw("indptr", &EdgeList::indptr)
      .def_rw("times", &EdgeList::times)
      .def_rw("weights", &EdgeList::weights);

  nb::class_<NewEdges>(m, "NewEdges")
      .def(nb::init<EdgeList>(), "edges"_a)
      .def_rw("first_weights", &NewEdges::first_weights)
      .def_rw("later_weights", &NewEdges::later_weights);

  nb::class_<Relation>(m, "Relation")
      .def(
          "__init__",
          [](Relation* self, int source_type, int destination_type, const Arrays& arrays) {
            new (self) Relation(relation_of(source_type, destination_type, arrays));
          },
          "source_type"_a, "destination_type"_a, "arrays"_a)
      .def("arrays", [](const Relation& self) { return arrays_of(self); });

  nb::class_<Graph>(m, "Graph")
      .def_static("build", &Graph::build, "context"_a, "types"_a, "edges"_a, ReleaseGil())
      .def_static("adopt", &Graph::adopt, "context"_a, "types"_a, "relations"_a, ReleaseGil())
      .def_prop_ro("types", &Graph::types, nb::rv_policy::copy)
      .def_prop_ro("relations", &Graph::relations, nb::rv_policy::copy)
      .def("append", &Graph::append, "context"_a, "types"_a, "edges"_a, ReleaseGil())
      .def("folded", &Graph::folded, nb::rv_policy::copy, ReleaseGil())
      .def_prop_ro("is_folded", &Graph::is_folded)
      .def("wants_folding", &Graph::wants_folding, ReleaseGil())
      .def("positions_of", &Graph::positions_of, "context"_a, "relation"_a, "ids"_a, ReleaseGil());

  m.def(
      "list_edges",
      [](const Context& context, const Graph& graph, int relation,
         const std::optional<Array<Offset>>& ids) {
        const ListedEdges listed = list_edges(context, graph, relation, ids);
        return std::pair(listed.pairs, listed.times);
      },
      "context"_a, "graph"_a, "relation"_a, "ids"_a.none(), ReleaseGil());
  m.def("select_edges", &selected_arrays, "context"_a, "graph"_a, "relation"_a, "ids"_a,
        "weights"_a.none());
  m.def("pairs_with_loops", &pairs_with_loops, "context"_a, "graph"_a, "relation"_a, ReleaseGil());
  m.def("ids_without_loops", &ids_without_loops, "context"_a, "graph"_a, "relation"_a,
        ReleaseGil());
  m.def("both_ways", &both_ways, "context"_a, "graph"_a, "relation"_a, ReleaseGil());
  nb::class_<PairHistory>(m, "PairHistory")
      .def(nb::init<const Context&, const Graph&, int>(), "context"_a, "graph"_a, "relation"_a,
           ReleaseGil())
      .def("features", &PairHistory::features, "context"_a, "sources"_a, "destinations"_a,
           "times"_a, ReleaseGil());
  nb::class_<SelfLoops>(m, "SelfLoops")
      .def(nb::init<Array<Offset>, Array<Offset>>(), "indptr"_a, "positions"_a)
      .def_ro("indptr", &SelfLoops::indptr)
      .def_ro("positions", &SelfLoops::positions);
  m.def("loops_by_node", &loops_by_node, "context"_a, "graph"_a, "relation"_a, ReleaseGil());
  m.def("check_node_ids", &check_node_ids, "context"_a, "argument"_a, "ids"_a, "type"_a,
        ReleaseGil());
}

}  // namespace khop::bindings
