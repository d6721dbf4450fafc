// Message passing over a block or a whole relation. The operators check shapes and trust indices.
// Per-edge and per-node factors are float32, or float64 beside float64 rows; sums are kept in
// that type. On the CPU no result depends on the thread count.
#pragma once

#include "khop/base/once.h"
#include "khop/features/gather.h"

namespace khop {

// Where the CPU operators keep an order of the destinations that suits the cache, of 4 bytes a
// node. They look for one when they first read a large table. It changes their speed, and no
// result.
using VisitOrder = Once<Array<NodeId>>;

// Destination d has the edges at positions [indptr[d], indptr[d + 1]).
struct Adjacency {
  Array<Offset> indptr;
  Matrix indices;          // each position's source, int32 or int64
  Array<Offset> edge_ids;  // each position's row in per-edge arrays; empty if that is the position
  Offset num_sources = 0;
  // For a whole relation within one node type, which will be used many times.
  std::shared_ptr<VisitOrder> order = nullptr;

  Offset num_destinations() const { return indptr.size() - 1; }
  Offset num_edges() const { return indices.rows; }
};

// One row per source: table[ids[s]], or table[s] where there are no ids.
struct SourceRows {
  Table table;
  Array<Offset> ids = {};
};

// The same edges, with the same edge ids, grouped by source.
Adjacency transpose(const Context& context, const Adjacency& adjacency);

// Every edge's source, and then every edge's destination, in order of edge id.
Array<Offset> edge_ends(const Context& context, const Adjacency& adjacency);

// The edges without their self-loops, and one loop at the end of each list. The destinations are a
// prefix of the sources. An edge is a loop if `nodes`, where given, names both its ends alike.
// A caller that knows of no loop saves the search with `has_loops`, and on a GPU a wait.
Adjacency with_self_loops(const Context& context, const Adjacency& adjacency,
                          const Array<Offset>& nodes, bool has_loops);

// One of several relations whose node types share one numbering, in which its own types start here.
struct PlacedRelation {
  Adjacency edges;
  Offset first_source = 0;
  Offset first_destination = 0;
};

// Many relations as one adjacency. It has a row for each list that is not empty, relation after
// relation, so work on it follows the edges and not the relations times the destinations.
struct JoinedRelations {
  Adjacency lists;
  Array<NodeId> destinations;  // [list]
  std::vector<Offset> counts;  // [relation]: of its lists
};

// Edge ids are left behind. On a GPU this waits for the counts.
JoinedRelations join_relations(const Context& context, const std::vector<PlacedRelation>& relations,
                               Offset num_sources);

struct Aggregation {
  Matrix edge_weights = {};  // [edge, head]; empty for one head of ones
  Matrix source_scale = {};  // [source, 1]; empty for ones
  bool mean = false;
};

// out[d, h, :] = sum over edges e = (s, d) of weights[e, h] * scale[s] * x[s, h, :].
// If x is only one head wide, all heads share it. If `out` is, it gets the sum of the heads.
// On the CPU, `out` may be bfloat16 for float32 rows.
void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out);

// out[e, h] = x[s, h, :] . y[d, h, :] for each edge e = (s, d). Heads may share x, as above.
void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out);

struct Extremum {
  bool largest = true;
  Matrix edge_values = {};  // [edge, head]; empty for none
  BinaryOp op = BinaryOp::multiply;
};

// out[d, h, c] = the largest or least x[s, h, c] op values[e, h] over edges e = (s, d), in the type
// of sums, and `positions` says which edge gave it: the first, or the first NaN. Without edges they
// are 0 and -1.
void extremum(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Extremum& how, const Matrix& out, const Matrix& positions);

// out[e] = sources[s] op destinations[d] for each edge e = (s, d), or just the one that is given.
void combine_ends(const Context& context, const Adjacency& adjacency, const Matrix& sources,
                  const Matrix& destinations, BinaryOp op, const Matrix& out);

// An edge's score for each head is the sum of the terms that are given, through a leaky ReLU.
struct Scores {
  Matrix edges = {};
  Matrix sources = {};
  Matrix destinations = {};
  double negative_slope = 1;
};

// out[e, h] = the softmax of the scores over the edges of e's destination.
void edge_softmax(const Context& context, const Adjacency& adjacency, const Scores& scores,
                  const Matrix& out);

// From that result and its gradient, the gradient of each edge's sum of terms.
void edge_softmax_backward(const Context& context, const Adjacency& adjacency, const Scores& scores,
                           const Matrix& softmax, const Matrix& gradient, const Matrix& out);

}  // namespace khop
