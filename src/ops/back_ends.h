// What each back end provides, for arguments that ops.cpp has checked.
#pragma once

#include "ops/view.h"

namespace khop::cpu {

Adjacency transpose(const Context& context, const Adjacency& adjacency);
void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out);
void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out);

}  // namespace khop::cpu

namespace khop::cuda {

Adjacency transpose(const Context& context, const Adjacency& adjacency);
void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out);
void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out);

}  // namespace khop::cuda
