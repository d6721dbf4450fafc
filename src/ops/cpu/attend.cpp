#include "ops/cpu/attend.h"

namespace khop {
namespace cpu {

AttentionShape::AttentionShape(const Context& context, const Adjacency& adjacency,
                               const Attention& layer, const Matrix& shares)
    : heads(layer.scorers.rows),
      in(layer.scorers.columns),
      out(layer.weight.rows / std::max<Offset>(heads, 1)),
      step((ceil_div(heads * in, Offset{16}) | 1) * 16) {  // odd lines, to use every cache set
  const Matrix& table = layer.x.table.rows;
  require(!context.device.is_cuda() && !adjacency.indptr.empty() &&
              !adjacency.indptr.device().is_cuda() && !layer.x.table.staged,
          "attend takes an adjacency on the CPU");
  require(heads > 0 && in > 0 && out > 0, "attend: the layer has no heads or no columns");
  require(!layer.finish.add || !layer.finish.relu, "attend cannot both add and apply ReLU");
  require((layer.x.ids.empty() ? table.rows : layer.x.ids.size()) >= adjacency.num_sources,
          "attend: x has too few rows for ", adjacency.num_sources, " sources");
  check_floats("attend: x", table, table.rows, in);
  check_floats("attend: scorers", layer.scorers, heads, in);
  check_floats("attend: destination_scores", layer.destination_scores, adjacency.num_destinations(),
               heads);
  check_if_given("attend: factors", layer.factors, adjacency.num_edges(), heads);
  check_floats("attend: weight", layer.weight, heads * out, in);
  check_if_given("attend: bias", layer.finish.bias, 1, heads * out);
  check_floats("attend: shares", shares, adjacency.num_edges(), heads);
  for (const Matrix* matrix : {&layer.scorers, &layer.factors, &shares}) {
    require(matrix->rows <= 1 || matrix->stride == matrix->row_bytes(),
            "attend: scorers, factors and shares must be contiguous");
  }
}

}  // namespace cpu

namespace {

using namespace cpu;

// Turns a list's source scores, [edge, head], into signed shares. `weights` gets the plain ones.
void share_out(const float* own, float slope, Offset count, Offset heads, float* shares,
               float* weights) {
  for (Offset h = 0; h < heads; ++h) {
    float largest = std::numeric_limits<float>::lowest();
    for (Offset at = h; at < count * heads; at += heads) {
      shares[at] += own[h];
      weights[at] = std::max(shares[at], 0.0F) + slope * std::min(shares[at], 0.0F);
      largest = std::max(largest, weights[at]);
    }
    for (Offset at = h; at < count * heads; at += heads) weights[at] -= largest;
  }
  kernels().float32.exponentiate(weights, count * heads);
  for (Offset h = 0; h < heads; ++h) {
    float total = 0;
    for (Offset at = h; at < count * heads; at += heads) total += weights[at];
    const float inverse = 1 / total;
    for (Offset at = h; at < count * heads; at += heads) {
      weights[at] *= inverse;
      shares[at] = weights[at] * static_cast<float>(2 * static_cast<int>(shares[at] > 0) - 1);
    }
  }
}

}  // namespace

void attend(const Context& context, const Adjacency& adjacency, const Attention& layer,
            const Matrix& out, const Matrix& shares) {
  const AttentionShape shape(context, adjacency, layer, shares);
  const Offset heads = shape.heads;
  check_floats("attend: out", out, adjacency.num_destinations(), heads * shape.out);
  count_hits(context, layer.x.table, layer.x.ids);
  const Kernels& kernel = kernels();
  const AdjacencyView edges(adjacency);
  const TableView x = view_of(layer.x.table, layer.x.ids);
  const Finish& finish = layer.finish;
  std::vector<Panels> panels;
  for (Offset c = 0; c < out.columns; ++c) {
    if (c % shape.out == 0) panels.emplace_back(shape.in, shape.out);
    panels.back().set_column(c % shape.out, layer.weight.row<float>(c));
  }

  parallel_for(context, edges.rows, 10 * kBlockRows, [&](Offset first, Offset last) {
    RowWindow window(edges, x, {edges.indptr[last], {}});
    const auto sums = pooled_array<float>(kBlockRows * shape.step);
    const auto addends = pooled_array<float>(finish.add ? kBlockRows * out.columns : 0);
    std::vector<float> buffer;
    std::vector<float*> by_head(heads);
    for_each_block(edges, layer, first, last, [&](std::span<const Offset> block) {
      for (Offset i = 0; i < std::ssize(block); ++i) {
        const RowSlices rows = list_rows(window, edges, block[i], shape.in);
        float* weights = at_least(buffer, rows.count * heads);
        if (rows.count > 0) {
          float* scores = shares.row<float>(edges.indptr[block[i]]);
          kernel.dot_heads(rows, layer.scorers.row<float>(0), heads, scores);
          share_out(layer.destination_scores.row<float>(block[i]),
                    static_cast<float>(layer.negative_slope), rows.count, heads, scores, weights);
        }
        if (const float* factors = row_if_given(layer.factors, edges.indptr[block[i]])) {
          for (Offset at = 0; at < rows.count * heads; ++at) weights[at] *= factors[at];
        }
        kernel.mix_rows(rows, {weights, heads, 1,
                               point_at(&sums[i * shape.step], shape.in, by_head), heads, false});
      }
      float* results = finish.add ? addends.begin() : out.row<float>(block[0]);
      for (Offset h = 0; h < heads; ++h) {
        panels[h].multiply(
            {.a = &sums[h * shape.in],
             .row_step = shape.step,
             .out = results + h * shape.out,
             .out_step = finish.add ? out.columns : step_of(out),
             .rows = std::ssize(block),
             .depth = shape.in,
             .bias = finish.bias.empty() ? nullptr : finish.bias.row<float>(0) + h * shape.out,
             .relu = finish.relu});
      }
      for (Offset i = 0; finish.add && i < std::ssize(block); ++i) {
        float* to = out.row<float>(block[i]);
        kernel.float32.combine(to, results + i * out.columns, BinaryOp::add, out.columns, to);
      }
    });
  });
}

}  // namespace khop
