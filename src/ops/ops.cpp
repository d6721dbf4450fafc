// Checks the operators' arguments, and picks the back end.
#include "base/floats.h"
#include "ops/back_ends.h"

namespace khop {
namespace {

class Checker {
 public:
  Checker(const char* operation, const Context& context, const Adjacency& adjacency)
      : operation_(operation), device_(context.device), adjacency_(adjacency) {
    require(!adjacency.indptr.empty(), operation, ": indptr is empty");
    check_device("indptr", adjacency.indptr.device());
    if (!adjacency.edge_ids.empty()) {
      check_matrix("edge_ids", adjacency.edge_ids, adjacency.num_edges(), DType::int64);
    }
    check_matrix("indices", adjacency.indices, adjacency.num_edges(), adjacency.indices.dtype);
  }

  void check_matrix(const char* name, const Matrix& matrix, Offset rows, DType dtype) const {
    require(matrix.rows == rows, operation_, ": ", name, " has ", matrix.rows, " rows instead of ",
            rows);
    if (matrix.empty()) return;
    if (matrix.dtype != dtype) fail<TypeError>(operation_, ": ", name, " has the wrong dtype");
    check_device(name, matrix.device);
  }

  void check_sources(const SourceRows& x) const {
    const Offset rows = x.ids.empty() ? x.table.rows.rows : x.ids.size();
    require(rows >= adjacency_.num_sources, operation_, ": x has ", rows, " rows for ",
            adjacency_.num_sources, " sources");
    if (!x.ids.empty()) check_device("ids", x.ids.device());
    require(!x.table.staged, operation_, ": a staged table must be gathered first");
    if (!x.table.rows.empty()) check_device("x", x.table.rows.device);
  }

  // Any of the three may be absent.
  void check_ends(const Matrix& edges, const Matrix& sources, const Matrix& destinations,
                  const Matrix& out) const {
    check_matrix("out", out, adjacency_.num_edges(), out.dtype);
    const auto check_term = [&](const char* name, const Matrix& term, Offset rows) {
      if (term.columns == 0) return;
      require(term.columns == out.columns, operation_, ": ", name, " has ", term.columns,
              " columns instead of ", out.columns);
      check_matrix(name, term, rows, out.dtype);
    };
    check_term("the edge term", edges, adjacency_.num_edges());
    check_term("the source term", sources, adjacency_.num_sources);
    check_term("the destination term", destinations, adjacency_.num_destinations());
    require(out.columns == 0 || edges.columns + sources.columns + destinations.columns > 0,
            operation_, ": no term is given");
  }

  void check_scores(const Scores& scores, const Matrix& out) const {
    check_ends(scores.edges, scores.sources, scores.destinations, out);
    check_matrix("out", out, out.rows, accumulator_of(out.dtype));
  }

  void check_heads(Offset heads, Offset columns, Offset source_columns) const {
    require(
        columns % heads == 0 && (source_columns == columns || source_columns * heads == columns),
        operation_, ": ", heads, " heads do not fit rows of ", source_columns, " and ", columns,
        " columns");
  }

 private:
  void check_device(const char* name, Device device) const {
    require(device == device_, operation_, ": ", name, " is on ", device.name(), " instead of ",
            device_.name());
  }

  const char* operation_;
  Device device_;
  const Adjacency& adjacency_;
};

}  // namespace

Adjacency transpose(const Context& context, const Adjacency& adjacency) {
  const Checker checker("transpose", context, adjacency);
  return (context.device.is_cuda() ? cuda::transpose : cpu::transpose)(context, adjacency);
}

Array<Offset> edge_ends(const Context& context, const Adjacency& adjacency) {
  const Checker checker("edge_ends", context, adjacency);
  auto out = context.allocate<Offset>(2 * adjacency.num_edges());
  (context.device.is_cuda() ? cuda::edge_ends : cpu::edge_ends)(context, adjacency, out.data());
  return out;
}

Adjacency with_self_loops(const Context& context, const Adjacency& adjacency,
                          const Array<Offset>& nodes, bool has_loops) {
  const Checker checker("with_self_loops", context, adjacency);
  require(adjacency.num_destinations() <= adjacency.num_sources &&
              (nodes.empty() || nodes.size() >= adjacency.num_sources),
          "with_self_loops: every destination must be a source, and every source a node");
  if (!nodes.empty()) checker.check_matrix("nodes", nodes, nodes.size(), DType::int64);
  return (context.device.is_cuda() ? cuda::with_self_loops : cpu::with_self_loops)(
      context, adjacency, {has_loops, nodes.data()});
}

JoinedRelations join_relations(const Context& context, const std::vector<PlacedRelation>& relations,
                               Offset num_sources) {
  require(num_sources <= kMaxNodes, "join_relations: there are over ", kMaxNodes, " sources");
  for (const auto& [edges, first_source, first_destination] : relations) {
    const Checker checker("join_relations", context, edges);
    require(first_source >= 0 && first_source + edges.num_sources <= num_sources &&
                first_destination >= 0 && first_destination + edges.num_destinations() <= kMaxNodes,
            "join_relations: a relation's nodes lie outside the shared numbering");
  }
  auto joined =
      (context.device.is_cuda() ? cuda::join_relations : cpu::join_relations)(context, relations);
  joined.lists.num_sources = num_sources;
  return joined;
}

void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out) {
  const Checker checker("aggregate", context, adjacency);
  const DType dtype = x.table.scales.empty() ? x.table.rows.dtype : DType::float32;
  check_scales(x.table);
  require(x.table.scales.empty() || (how.edge_weights.columns + how.source_scale.columns == 0 &&
                                     out.columns == x.table.rows.columns),
          "aggregate: codes are only summed or averaged; gather them first");
  const DType sums = accumulator_of(dtype);
  checker.check_sources(x);
  const bool rounds =
      dtype == DType::float32 && out.dtype == DType::bfloat16 && !context.device.is_cuda();
  checker.check_matrix("out", out, adjacency.num_destinations(),
                       out.dtype == sums || rounds ? out.dtype : dtype);
  const auto [narrower, wider] = std::minmax(out.columns, x.table.rows.columns);
  checker.check_heads(heads_of(how.edge_weights, x, out).count, wider, narrower);
  if (how.edge_weights.columns > 0) {
    checker.check_matrix("edge_weights", how.edge_weights, adjacency.num_edges(), sums);
  }
  if (how.source_scale.columns > 0) {
    checker.check_matrix("source_scale", how.source_scale, adjacency.num_sources, sums);
  }
  if (out.empty()) return;
  count_hits(context, x.table, x.ids);
  (context.device.is_cuda() ? cuda::aggregate : cpu::aggregate)(context, adjacency, x, how, out);
}

void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out) {
  const Checker checker("edge_dot", context, adjacency);
  const DType dtype = x.table.rows.dtype;
  const DType sums = accumulator_of(dtype);
  checker.check_sources(x);
  checker.check_matrix("y", y, adjacency.num_destinations(), y.dtype == sums ? sums : dtype);
  checker.check_matrix("out", out, adjacency.num_edges(), sums);
  if (out.empty()) return;
  checker.check_heads(out.columns, y.columns, x.table.rows.columns);
  (context.device.is_cuda() ? cuda::edge_dot : cpu::edge_dot)(context, adjacency, x, y, out);
}

void extremum(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Extremum& how, const Matrix& out, const Matrix& positions) {
  const Checker checker("extremum", context, adjacency);
  const DType sums = accumulator_of(x.table.rows.dtype);
  checker.check_sources(x);
  checker.check_matrix("out", out, adjacency.num_destinations(), sums);
  checker.check_matrix("positions", positions, out.rows, DType::int64);
  require(positions.columns == out.columns, "extremum: positions and out differ in width");
  checker.check_heads(heads_of(how.edge_values, x, out).count, out.columns, x.table.rows.columns);
  if (how.edge_values.columns > 0)
    checker.check_matrix("edge_values", how.edge_values, adjacency.num_edges(), sums);
  if (out.empty()) return;
  (context.device.is_cuda() ? cuda::extremum : cpu::extremum)(context, adjacency, x, how, out,
                                                              positions);
}

void combine_ends(const Context& context, const Adjacency& adjacency, const Matrix& sources,
                  const Matrix& destinations, BinaryOp op, const Matrix& out) {
  Checker("combine_ends", context, adjacency).check_ends({}, sources, destinations, out);
  if (out.empty()) return;
  (context.device.is_cuda() ? cuda::combine_ends : cpu::combine_ends)(context, adjacency, sources,
                                                                      destinations, op, out);
}

void edge_softmax(const Context& context, const Adjacency& adjacency, const Scores& scores,
                  const Matrix& out) {
  Checker("edge_softmax", context, adjacency).check_scores(scores, out);
  if (out.empty()) return;
  (context.device.is_cuda() ? cuda::edge_softmax : cpu::edge_softmax)(context, adjacency, scores,
                                                                      out);
}

void edge_softmax_backward(const Context& context, const Adjacency& adjacency, const Scores& scores,
                           const Matrix& softmax, const Matrix& gradient, const Matrix& out) {
  const Checker checker("edge_softmax_backward", context, adjacency);
  checker.check_scores(scores, out);
  for (const Matrix* given : {&softmax, &gradient}) checker.check_ends(*given, {}, {}, out);
  if (out.empty()) return;
  (context.device.is_cuda() ? cuda::edge_softmax_backward : cpu::edge_softmax_backward)(
      context, adjacency, scores, softmax, gradient, out);
}

}  // namespace khop
