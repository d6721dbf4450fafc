// What each back end provides, for arguments that ops.cpp has checked.
#pragma once

#include "ops/view.h"

namespace khop::cpu {

Adjacency transpose(const Context& context, const Adjacency& adjacency);
void edge_ends(const Context& context, const Adjacency& adjacency, Offset* out);
Adjacency with_self_loops(const Context& context, const Adjacency& adjacency,
                          const LoopTest& loops);
JoinedRelations join_relations(const Context& context,
                               const std::vector<PlacedRelation>& relations);
void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out);
void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out);
void extremum(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Extremum& how, const Matrix& out, const Matrix& positions);
void combine_ends(const Context& context, const Adjacency& adjacency, const Matrix& sources,
                  const Matrix& destinations, BinaryOp op, const Matrix& out);
void edge_softmax(const Context& context, const Adjacency& adjacency, const Scores& scores,
                  const Matrix& out);
void edge_softmax_backward(const Context& context, const Adjacency& adjacency, const Scores& scores,
                           const Matrix& softmax, const Matrix& gradient, const Matrix& out);

}  // namespace khop::cpu

namespace khop::cuda {

Adjacency transpose(const Context& context, const Adjacency& adjacency);
void edge_ends(const Context& context, const Adjacency& adjacency, Offset* out);
Adjacency with_self_loops(const Context& context, const Adjacency& adjacency,
                          const LoopTest& loops);
JoinedRelations join_relations(const Context& context,
                               const std::vector<PlacedRelation>& relations);
void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out);
void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out);
void extremum(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Extremum& how, const Matrix& out, const Matrix& positions);
void combine_ends(const Context& context, const Adjacency& adjacency, const Matrix& sources,
                  const Matrix& destinations, BinaryOp op, const Matrix& out);
void edge_softmax(const Context& context, const Adjacency& adjacency, const Scores& scores,
                  const Matrix& out);
void edge_softmax_backward(const Context& context, const Adjacency& adjacency, const Scores& scores,
                           const Matrix& softmax, const Matrix& gradient, const Matrix& out);

}  // namespace khop::cuda
