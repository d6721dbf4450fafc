// A graph attention layer in one pass over its edges: scores, softmax, sums and product. A block of
// sums goes from the edges to the product without leaving the cache. float32 on the CPU only.
#pragma once

#include "khop/ops/dense.h"
#include "khop/ops/ops.h"

namespace khop {

// Edge (s, d) scores leaky_relu(scorers[h] . x[s] + destination_scores[d, h]) for head h, and its
// share is the softmax of those among d's edges. Each head sums x[s] by share times factor, and
// multiplies the sum by its own rows of `weight`.
struct Attention {
  SourceRows x;               // [source, in]
  Matrix scorers;             // [head, in]
  Matrix destination_scores;  // [destination, head]
  double negative_slope = 0.2;
  Matrix factors = {};  // [position, head], such as dropout's; empty for ones
  Matrix weight = {};   // [head * out, in]
  // With `add`, destinations without edges get nothing, not even the bias, and there is no ReLU.
  Finish finish = {};
};

// `out` is [destination, head * out]. `shares` is [position, head], for the backward pass: a share
// is negated where the score was not positive.
void attend(const Context& context, const Adjacency& adjacency, const Attention& layer,
            const Matrix& out, const Matrix& shares);

struct AttentionGradients {
  Matrix x;  // empty if it is not wanted
  Matrix scorers;
  Matrix destination_scores;
  Matrix weight;  // [head * in, out]: each head's is transposed
  Matrix bias;
};

// From the gradient of `out`, which itself is needed only after a ReLU. No result depends on the
// thread count.
void attend_backward(const Context& context, const Adjacency& adjacency, const Attention& layer,
                     const Matrix& out, const Matrix& shares, const Matrix& gradient,
                     const AttentionGradients& gradients);

}  // namespace khop
