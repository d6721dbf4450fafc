#include "khop/ops/ops.h"

#include "common.h"
#include "khop/ops/dropout.h"

namespace khop::bindings {

void bind_ops(nb::module_& m) {
  using Ids = std::optional<Array<Offset>>;
  using Factors = std::optional<Matrix>;

  nb::class_<Adjacency>(m, "Adjacency")
      .def(
          "__init__",
          [](Adjacency* self, const Array<Offset>& indptr, const Matrix& indices,
             const Ids& edge_ids, Offset num_sources, bool lasting) {
            new (self) Adjacency{indptr, indices, edge_ids.value_or(Array<Offset>()), num_sources,
                                 lasting ? std::make_shared<VisitOrder>() : nullptr};
          },
          "indptr"_a, "indices"_a, "edge_ids"_a.none(), "num_sources"_a, "lasting"_a = false)
      .def_ro("indptr", &Adjacency::indptr)
      .def_ro("indices", &Adjacency::indices)
      .def_ro("edge_ids", &Adjacency::edge_ids);

  nb::class_<SourceRows>(m, "SourceRows")
      .def(
          "__init__",
          [](SourceRows* self, const Table& table, const Ids& ids) {
            new (self) SourceRows{table, ids.value_or(Array<Offset>())};
          },
          "table"_a, "ids"_a.none());

  nb::class_<PlacedRelation>(m, "PlacedRelation")
      .def(nb::init<Adjacency, Offset, Offset>(), "edges"_a, "first_source"_a,
           "first_destination"_a);
  nb::class_<JoinedRelations>(m, "JoinedRelations")
      .def_ro("lists", &JoinedRelations::lists)
      .def_ro("destinations", &JoinedRelations::destinations)
      .def_ro("counts", &JoinedRelations::counts);
  m.def("join_relations", &join_relations, "context"_a, "relations"_a, "num_sources"_a,
        ReleaseGil());

  m.def(
      "dropout",
      [](const Context& context, const Matrix& x, const Factors& gate, double chance,
         std::uint64_t random_seed, const Matrix& out) {
        dropout(context, x, gate.value_or(Matrix()), {chance, random_seed}, out);
      },
      "context"_a, "x"_a, "gate"_a.none(), "chance"_a, "random_seed"_a, "out"_a, ReleaseGil());
  m.def("transpose", &transpose, "context"_a, "adjacency"_a, ReleaseGil());
  m.def("edge_ends", &edge_ends, "context"_a, "adjacency"_a, ReleaseGil());
  m.def(
      "with_self_loops",
      [](const Context& context, const Adjacency& adjacency, const Ids& nodes, bool has_loops) {
        return with_self_loops(context, adjacency, nodes.value_or(Array<Offset>()), has_loops);
      },
      "context"_a, "adjacency"_a, "nodes"_a.none(), "has_loops"_a, ReleaseGil());
  m.def(
      "aggregate",
      [](const Context& context, const Adjacency& adjacency, const SourceRows& x,
         const Factors& edge_weights, const Factors& source_scale, bool mean, const Matrix& out) {
        aggregate(context, adjacency, x,
                  {edge_weights.value_or(Matrix()), source_scale.value_or(Matrix()), mean}, out);
      },
      "context"_a, "adjacency"_a, "x"_a, "edge_weights"_a.none(), "source_scale"_a.none(), "mean"_a,
      "out"_a, ReleaseGil());
  nb::enum_<BinaryOp>(m, "BinaryOp")
      .value("add", BinaryOp::add)
      .value("sub", BinaryOp::subtract)
      .value("mul", BinaryOp::multiply)
      .value("div", BinaryOp::divide);
  m.def(
      "extremum",
      [](const Context& context, const Adjacency& adjacency, const SourceRows& x,
         const Factors& edge_values, BinaryOp op, bool largest, const Matrix& out,
         const Matrix& positions) {
        extremum(context, adjacency, x, {largest, edge_values.value_or(Matrix()), op}, out,
                 positions);
      },
      "context"_a, "adjacency"_a, "x"_a, "edge_values"_a.none(), "op"_a, "largest"_a, "out"_a,
      "positions"_a, ReleaseGil());
  m.def(
      "combine_ends",
      [](const Context& context, const Adjacency& adjacency, const Factors& sources,
         const Factors& destinations, BinaryOp op, const Matrix& out) {
        combine_ends(context, adjacency, sources.value_or(Matrix()),
                     destinations.value_or(Matrix()), op, out);
      },
      "context"_a, "adjacency"_a, "sources"_a.none(), "destinations"_a.none(), "op"_a, "out"_a,
      ReleaseGil());

  nb::class_<Scores>(m, "Scores")
      .def(
          "__init__",
          [](Scores* self, const Factors& edges, const Factors& sources,
             const Factors& destinations, double slope) {
            new (self) Scores{edges.value_or(Matrix()), sources.value_or(Matrix()),
                              destinations.value_or(Matrix()), slope};
          },
          "edges"_a.none(), "sources"_a.none(), "destinations"_a.none(), "negative_slope"_a);
  m.def("edge_softmax", &edge_softmax, "context"_a, "adjacency"_a, "scores"_a, "out"_a,
        ReleaseGil());
  m.def("edge_softmax_backward", &edge_softmax_backward, "context"_a, "adjacency"_a, "scores"_a,
        "softmax"_a, "gradient"_a, "out"_a, ReleaseGil());
  m.def("edge_dot", &edge_dot, "context"_a, "adjacency"_a, "x"_a, "y"_a, "out"_a, ReleaseGil());
}

}  // namespace khop::bindings
