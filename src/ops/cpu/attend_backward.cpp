// The sums of the forward pass are made again, block by block: that costs less than storing them.
#include "ops/cpu/attend.h"

namespace khop {
namespace {

using namespace cpu;

// A row for each edge's part in its source's gradient, which no other edge writes. A source's first
// edge has the source's own row; in a sample most edges are first. The others are added afterwards.
class SourceGradients {
 public:
  SourceGradients(const AdjacencyView& edges, const Matrix& out)
      : edges_(edges), out_(out), rows_(pooled_array<float*>(out.empty() ? 0 : edges.edges)) {
    if (out.empty()) return;
    std::vector<bool> seen(out.rows);
    for (Offset at = 0; at < edges.edges; ++at) {
      const Offset source = edges.sources[at];
      rows_[at] = out.row<float>(source);
      if (seen[source]) later_.push_back(at);
      seen[source] = true;
    }
    spare_ = pooled_array<float>(std::ssize(later_) * out.columns);
    for (Offset i = 0; i < std::ssize(later_); ++i) rows_[later_[i]] = &spare_[i * out.columns];
    for (Offset source = 0; source < out.rows; ++source) {
      if (!seen[source]) std::fill_n(out.row<float>(source), out.columns, 0.0F);
    }
  }

  bool wanted() const { return !rows_.empty(); }
  float* const* from(Offset position) const { return rows_.begin() + position; }

  void add_later_edges(const Context& context) const {
    run_tasks(context.threads, context.threads, [&](Offset turn) {
      for (const Offset at : later_) {
        if (edges_.sources[at] % context.threads != turn) continue;
        float* to = out_.row<float>(edges_.sources[at]);
        kernels().float32.combine(to, rows_[at], BinaryOp::add, out_.columns, to);
      }
    });
  }

 private:
  const AdjacencyView& edges_;
  const Matrix& out_;
  Array<float*> rows_;
  std::vector<Offset> later_;
  Array<float> spare_;
};

// For one list. `dots` are the gradients of its edges' weights. Each edge's row of `mix` gets the
// weights, and then the gradients of the scores, whose sum goes to `own`.
void through_softmax(const float* shares, const float* factors, float* dots, float slope,
                     Offset count, Offset heads, float* mix, float* own) {
  for (Offset h = 0; h < heads; ++h) {
    float mean = 0;
    for (Offset i = 0, at = h; i < count; ++i, at += heads) {
      const float factor = factors != nullptr ? factors[at] : 1;
      mix[2 * i * heads + h] = std::abs(shares[at]) * factor;
      dots[at] *= factor;
      mean += std::abs(shares[at]) * dots[at];
    }
    float total = 0;
    for (Offset i = 0, at = h; i < count; ++i, at += heads) {
      const float rate = std::max(shares[at], 0.0F) - slope * std::min(shares[at], 0.0F);
      total += mix[(2 * i + 1) * heads + h] = rate * (dots[at] - mean);
    }
    own[h] = total;
  }
}

void check_gradients(const AttentionShape& shape, const Adjacency& adjacency,
                     const AttentionGradients& gradients) {
  check_if_given("attend: x's gradient", gradients.x, adjacency.num_sources, shape.in);
  check_floats("attend: the scorers' gradient", gradients.scorers, shape.heads, shape.in);
  check_floats("attend: the scores' gradient", gradients.destination_scores,
               adjacency.num_destinations(), shape.heads);
  check_floats("attend: the weight's gradient", gradients.weight, shape.heads * shape.in,
               shape.out);
  check_floats("attend: the bias's gradient", gradients.bias, 1, shape.heads * shape.out);
}

}  // namespace

void attend_backward(const Context& context, const Adjacency& adjacency, const Attention& layer,
                     const Matrix& out, const Matrix& shares, const Matrix& gradient,
                     const AttentionGradients& gradients) {
  const AttentionShape shape(context, adjacency, layer, shares);
  const Offset heads = shape.heads;
  const Offset columns = heads * shape.out;
  const Matrix gate = layer.finish.relu ? out : Matrix();
  check_floats("attend: the gradient", gradient, adjacency.num_destinations(), columns);
  if (layer.finish.relu) check_floats("attend: out", out, gradient.rows, columns);
  check_gradients(shape, adjacency, gradients);
  const Kernels& kernel = kernels();
  const AdjacencyView edges(adjacency);
  const TableView x = view_of(layer.x.table, layer.x.ids);
  std::vector<Panels> weights;
  for (Offset c = 0; c < columns; ++c) {
    if (c % shape.out == 0) weights.emplace_back(shape.out, shape.in);
    weights.back().set_row(c % shape.out, layer.weight.row<float>(c));
  }
  const SourceGradients of_sources(edges, gradients.x);
  // The partial sums hold the weight's gradient, the scorers' and the bias's.
  const Offset scorers_at = columns * shape.in;
  const Offset bias_at = scorers_at + heads * shape.in;
  const PartialSums partials(edges.rows, bias_at + columns);

  parallel_for(context, edges.rows, partials.grain(), [&](Offset first, Offset last) {
    RowWindow window(edges, x, {edges.indptr[last], {}});
    float* totals = partials.begin_at(first);
    const auto given = pooled_array<float>(kBlockRows * columns);
    const auto sums = pooled_array<float>(kBlockRows * shape.step);  // first their gradients
    const Panels panels(kBlockRows, shape.out);
    std::vector<float> buffer;
    std::vector<float*> by_head(heads);
    std::vector<const std::byte*> parts(2 * heads);  // of which a source's gradient is a mixture
    for (Offset row = first; row < last; ++row) {
      std::fill_n(gradients.destination_scores.row<float>(row), heads, 0.0F);
    }

    // Replaces the gradient of a destination's sums by the sums themselves.
    const auto visit_list = [&](Offset row, float* own) {
      const RowSlices rows = list_rows(window, edges, row, shape.in);
      const Offset position = edges.indptr[row];
      float* mix = at_least(buffer, 3 * rows.count * heads);
      if (rows.count > 0) {
        float* dots = mix + 2 * rows.count * heads;
        kernel.dot_heads(rows, own, heads, dots);
        through_softmax(shares.row<float>(position), row_if_given(layer.factors, position), dots,
                        static_cast<float>(layer.negative_slope), rows.count, heads, mix,
                        gradients.destination_scores.row<float>(row));
        kernel.mix_rows(rows, {mix + heads, 2 * heads, 1,
                               point_at(totals + scorers_at, shape.in, by_head), heads, true});
      }
      if (of_sources.wanted()) {
        for (Offset h = 0; h < heads; ++h) {
          parts[h] = reinterpret_cast<const std::byte*>(own + h * shape.in);
          parts[heads + h] = layer.scorers.row<std::byte>(h);
        }
        kernel.mix_rows({parts.data(), 2 * heads, 0, shape.in},
                        {mix, 1, 2 * heads, of_sources.from(position), rows.count, false});
      }
      kernel.mix_rows(rows, {mix, 2 * heads, 1, point_at(own, shape.in, by_head), heads, false});
    };

    for_each_block(edges, layer, first, last, [&](std::span<const Offset> block) {
      const Offset count = std::ssize(block);
      for (Offset i = 0; i < count; ++i) {
        float* row = &given[i * columns];
        copy_gated(gradient.row<float>(block[i]), row_if_given(gate, block[i]), columns, row);
        kernel.float32.combine(totals + bias_at, row, BinaryOp::add, columns, totals + bias_at);
      }
      for (Offset h = 0; h < heads; ++h) {
        weights[h].multiply({.a = &given[h * shape.out],
                             .row_step = columns,
                             .out = &sums[h * shape.in],
                             .out_step = shape.step,
                             .rows = count,
                             .depth = shape.out});
      }
      for (Offset i = 0; i < count; ++i) visit_list(block[i], &sums[i * shape.step]);
      for (Offset h = 0; h < heads; ++h) {
        for (Offset i = 0; i < count; ++i) panels.set_row(i, &given[i * columns + h * shape.out]);
        panels.multiply({.a = &sums[h * shape.in],
                         .row_step = 1,
                         .depth_step = shape.step,
                         .out = totals + h * shape.in * shape.out,
                         .out_step = shape.out,
                         .rows = shape.in,
                         .depth = count,
                         .add = true});
      }
    });
  });
  of_sources.add_later_edges(context);
  partials.total_into(context, 0, gradients.weight);
  partials.total_into(context, scorers_at, gradients.scorers);
  partials.total_into(context, bias_at, gradients.bias);
}

}  // namespace khop
