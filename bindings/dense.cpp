#include "common.h"
#include "khop/ops/attend.h"

namespace khop::bindings {

void bind_dense(nb::module_& m) {
  using Maybe = std::optional<Matrix>;

  nb::class_<Finish>(m, "Finish")
      .def(
          "__init__",
          [](Finish* self, const Maybe& bias, bool add, bool relu) {
            new (self) Finish{bias.value_or(Matrix()), add, relu};
          },
          "bias"_a.none(), "add"_a, "relu"_a);
  m.def("prefers_own_products", &prefers_own_products);
  m.def("multiply", &multiply, "context"_a, "a"_a, "b"_a, "finish"_a, "out"_a, ReleaseGil());
  m.def(
      "multiply_transposed",
      [](const Context& context, const Matrix& a, const Matrix& b, const Maybe& gate,
         const Matrix& out) { multiply_transposed(context, a, b, gate.value_or(Matrix()), out); },
      "context"_a, "a"_a, "b"_a, "gate"_a.none(), "out"_a, ReleaseGil());

  nb::class_<Tiling>(m, "Tiling")
      .def(nb::init<std::vector<Offset>, Offset>(), "sizes"_a, "heads"_a);
  m.def("multiply_tiles", &multiply_tiles, "context"_a, "tiling"_a, "a"_a, "stack"_a, "turned"_a,
        "out"_a, ReleaseGil());
  m.def("multiply_tiles_transposed", &multiply_tiles_transposed, "context"_a, "tiling"_a, "a"_a,
        "b"_a, "stack"_a, ReleaseGil());

  nb::class_<Attention>(m, "Attention")
      .def(
          "__init__",
          [](Attention* self, const SourceRows& x, const Matrix& scorers, const Matrix& scores,
             double slope, const Maybe& factors, const Matrix& weight, const Finish& finish) {
            new (self)
                Attention{x, scorers, scores, slope, factors.value_or(Matrix()), weight, finish};
          },
          "x"_a, "scorers"_a, "destination_scores"_a, "negative_slope"_a, "factors"_a.none(),
          "weight"_a, "finish"_a);
  nb::class_<AttentionGradients>(m, "AttentionGradients")
      .def(
          "__init__",
          [](AttentionGradients* self, const Maybe& x, const Matrix& scorers, const Matrix& scores,
             const Matrix& weight, const Matrix& bias) {
            new (self) AttentionGradients{x.value_or(Matrix()), scorers, scores, weight, bias};
          },
          "x"_a.none(), "scorers"_a, "destination_scores"_a, "weight"_a, "bias"_a);
  m.def("attend", &attend, "context"_a, "adjacency"_a, "layer"_a, "out"_a, "shares"_a,
        ReleaseGil());
  m.def(
      "attend_backward",
      [](const Context& context, const Adjacency& adjacency, const Attention& layer,
         const Maybe& out, const Matrix& shares, const Matrix& gradient,
         const AttentionGradients& gradients) {
        attend_backward(context, adjacency, layer, out.value_or(Matrix()), shares, gradient,
                        gradients);
      },
      "context"_a, "adjacency"_a, "layer"_a, "out"_a.none(), "shares"_a, "gradient"_a,
      "gradients"_a, ReleaseGil());
}

}  // namespace khop::bindings
