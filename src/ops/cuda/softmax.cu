// Both directions reduce each list, and then write each edge with a thread of its own.
#include "base/floats.h"
#include "ops/back_ends.h"
#include "ops/cuda/reduce.h"

namespace khop::cuda {
namespace {

// A slice is one head of one list, and an edge just its position, so a team's lanes read the scores
// of neighbouring edges.
struct ByHead {
  using Edge = Offset;
  struct Slice {
    Offset row;
    Offset head;
  };
  KHOP_HOST_DEVICE Edge edge_at(Offset at) const { return at; }
  KHOP_HOST_DEVICE Slice slice_of(Offset row, Offset head) const { return {row, head}; }
  KHOP_HOST_DEVICE int terms() const { return 1; }
};

template <class A>
struct Forward : ByHead {
  using State = SoftmaxSum<A>;
  using Term = A;
  ScoreView<A> scores;
  Offset heads;
  MatrixView<A> out;
  State* sums = nullptr;

  KHOP_HOST_DEVICE Term read(Offset at, const Slice& slice, int) const {
    return scores.score(slice.row, at, slice.head);
  }
  KHOP_HOST_DEVICE void add(State& sum, A score) const { sum.merge({score, 1}); }
  KHOP_HOST_DEVICE void merge(State& sum, const State& more) const { sum.merge(more); }
  KHOP_HOST_DEVICE void finish(const State& sum, Offset row, Offset head) const {
    sums[row * heads + head] = sum;
  }
  KHOP_HOST_DEVICE void write(Offset row, Offset at, Offset head) const {
    const State sum = sums[row * heads + head];
    out[scores.adjacency.edge_id(at)][head] =
        std::exp(scores.score(row, at, head) - sum.shift) / sum.total;
  }
};

template <class A>
struct Backward : ByHead {
  using State = A;
  using Term = A;
  ScoreView<A> scores;
  Offset heads;
  MatrixView<const A> softmax;
  MatrixView<const A> gradient;
  MatrixView<A> out;
  State* sums = nullptr;

  KHOP_HOST_DEVICE Term read(Offset at, const Slice& slice, int) const {
    const Offset edge = scores.adjacency.edge_id(at);
    return softmax[edge][slice.head] * gradient[edge][slice.head];
  }
  KHOP_HOST_DEVICE void add(State& sum, A term) const { sum += term; }
  KHOP_HOST_DEVICE void merge(State& sum, const State& more) const { sum += more; }
  KHOP_HOST_DEVICE void finish(const State& sum, Offset row, Offset head) const {
    sums[row * heads + head] = sum;
  }
  KHOP_HOST_DEVICE void write(Offset row, Offset at, Offset head) const {
    const Offset edge = scores.adjacency.edge_id(at);
    out[edge][head] = softmax[edge][head] * (gradient[edge][head] - sums[row * heads + head]) *
                      scores.slope(scores.sum(row, at, head));
  }
};

template <class Pass>
void sum_then_write(const Context& context, const char* name, Pass pass) {
  const AdjacencyView adjacency = pass.scores.adjacency;
  const auto sums = context.allocate<typename Pass::State>(adjacency.rows * pass.heads);
  pass.sums = sums.data();
  reduce_lists(context, name, adjacency, pass.heads, pass);
  launch(context, name, adjacency.edges * pass.heads, [=] KHOP_HOST_DEVICE(Offset i) {
    const RowAndLane edge(i, pass.heads);
    pass.write(list_of(adjacency.indptr, adjacency.rows, edge.row), edge.row, edge.lane);
  });
}

}  // namespace

void edge_softmax(const Context& context, const Adjacency& adjacency, const Scores& scores,
                  const Matrix& out) {
  visit_float(out.dtype, [&](auto element) {
    using A = Accumulator<decltype(element)>;
    sum_then_write(context, "edge_softmax",
                   Forward<A>{{}, {adjacency, scores}, out.columns, MatrixView<A>(out)});
  });
}

void edge_softmax_backward(const Context& context, const Adjacency& adjacency, const Scores& scores,
                           const Matrix& softmax, const Matrix& gradient, const Matrix& out) {
  visit_float(out.dtype, [&](auto element) {
    using A = Accumulator<decltype(element)>;
    sum_then_write(context, "edge_softmax_backward",
                   Backward<A>{{},
                               {adjacency, scores},
                               out.columns,
                               MatrixView<const A>(softmax),
                               MatrixView<const A>(gradient),
                               MatrixView<A>(out)});
  });
}

}  // namespace khop::cuda
