#include <cmath>
#include <numeric>

#include "base/cuda/launch.h"
#include "khop/base/error.h"
#include "khop/pipeline/padding.h"

namespace khop {
namespace {

constexpr double kHeadroom = 1.0625;  // large batches differ by a few percent
constexpr double kGrowth = 1.25;
constexpr Offset kLeastRoom = 16;

// Where each hop's part of an array starts, and where the last ends: as drawn, and padded.
struct Parts {
  Parts(const std::vector<Offset>& drawn_sizes, const std::vector<Offset>& padded_sizes) {
    std::partial_sum(drawn_sizes.begin(), drawn_sizes.end(), drawn + 1);
    std::partial_sum(padded_sizes.begin(), padded_sizes.end(), padded + 1);
  }

  KHOP_HOST_DEVICE int part_of(Offset padded_index) const {
    int part = 0;
    while (padded[part + 1] <= padded_index) ++part;
    return part;
  }
  KHOP_HOST_DEVICE Offset moved(Offset drawn_index) const {
    int part = 0;
    while (drawn[part + 1] <= drawn_index) ++part;
    return padded[part] + drawn_index - drawn[part];
  }
  KHOP_HOST_DEVICE Offset first_added(int part) const {
    return padded[part] + drawn[part + 1] - drawn[part];
  }
  KHOP_HOST_DEVICE Offset added(int part) const { return padded[part + 1] - first_added(part); }
  // Negative for what was added.
  KHOP_HOST_DEVICE Offset origin(int part, Offset padded_index) const {
    return padded_index < first_added(part) ? drawn[part] + padded_index - padded[part] : -1;
  }

  Offset drawn[kMaxPaddedHops + 2] = {};   // NOLINT(modernize-avoid-c-arrays)
  Offset padded[kMaxPaddedHops + 2] = {};  // NOLINT(modernize-avoid-c-arrays)
};

struct SampleView {
  SampleView(const SampledNodes& nodes, const SampledEdges& edges)
      : nodes(nodes.ids.data()),
        roots(nodes.roots.data()),
        sources(edges.index.data()),
        destinations(edges.index.data() + edges.ids.size()),
        edge_ids(edges.ids.data()),
        offsets(edges.offsets.data()) {}

  Offset* nodes;
  Offset* roots;
  Offset* sources;
  Offset* destinations;
  Offset* edge_ids;
  Offset* offsets;
};

struct PadSample {
  int hops;
  Parts rows;
  Parts edges;
  SampleView from;
  SampleView to;

  // A hop's padding edges are spread evenly over its padding rows.
  KHOP_HOST_DEVICE Offset edges_per_added_row(int hop) const {
    return ceil_div(edges.added(hop), rows.added(hop));
  }

  KHOP_HOST_DEVICE void write_row(Offset i) const {
    const int hop = rows.part_of(i);
    const Offset row = rows.origin(hop, i);
    to.nodes[i] = from.nodes[row < 0 ? 0 : row];
    if (to.roots != nullptr)
      to.roots[i] = row >= 0 ? from.roots[row] : cuda::least(i, rows.padded[1] - 1);
    if (hop == hops) {
      if (i == rows.padded[hop]) to.offsets[i] = edges.padded[hop];
    } else if (row >= 0) {
      to.offsets[i] = from.offsets[row] - edges.drawn[hop] + edges.padded[hop];
    } else {
      const Offset before = (i - rows.first_added(hop)) * edges_per_added_row(hop);
      to.offsets[i] = edges.first_added(hop) + cuda::least(before, edges.added(hop));
    }
  }

  KHOP_HOST_DEVICE void write_edge(Offset i) const {
    const int hop = edges.part_of(i);
    const Offset edge = edges.origin(hop, i);
    if (edge >= 0) {
      to.sources[i] = rows.moved(from.sources[edge]);
      to.destinations[i] = rows.moved(from.destinations[edge]);
      to.edge_ids[i] = from.edge_ids[edge];
      return;
    }
    const Offset added = i - edges.first_added(hop);
    to.sources[i] = rows.first_added(hop + 1) + added % rows.added(hop + 1);
    to.destinations[i] = rows.first_added(hop) + added / edges_per_added_row(hop);
    to.edge_ids[i] = 0;
  }

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    if (i < rows.padded[hops + 1]) write_row(i);
    if (i < edges.padded[hops]) write_edge(i);
  }
};

// A sample without arrays, whose counts are the least shape that holds `sample`.
Sample shape_for(const Padding& padding, const Sample& sample) {
  for (double scale = kHeadroom;; scale *= kGrowth) {
    const auto room = [&](Offset typical) {
      return static_cast<Offset>(std::ceil(scale * static_cast<double>(typical + kLeastRoom)));
    };
    Sample shape{std::vector<SampledNodes>(1), std::vector<SampledEdges>(1)};
    shape.nodes[0].per_hop = {padding.seed_rows()};
    bool holds = true;
    for (std::size_t hop = 0; hop < padding.edges.size(); ++hop) {
      const Offset nodes = shape.nodes[0].per_hop.emplace_back(room(padding.nodes[hop]));
      const Offset edges = shape.edges[0].per_hop.emplace_back(room(padding.edges[hop]));
      holds &= nodes > sample.nodes[0].per_hop[hop + 1] && edges >= sample.edges[0].per_hop[hop];
    }
    if (holds) return shape;
  }
}

}  // namespace

void Padding::apply(BatchPlan& plan) const {
  require(plan.input_ids.size() == 1 && plan.links.empty(), "only seeds of one type are padded");
  const auto filled = [&](const Array<Offset>& values, Offset filler) {
    std::vector<Offset> longer(values.begin(), values.end());
    longer.resize(seed_rows(), filler);
    return Array<Offset>(std::move(longer));
  };
  plan.input_ids[0] = filled(plan.padding ? Array<Offset>() : plan.input_ids[0], -1);
  for (Array<Offset>* values : {&plan.seeds.ids[0], &plan.seeds.times}) {
    if (!values->empty()) *values = filled(*values, (*values)[0]);
  }
}

Sample Padding::apply(const Context& context, const Sample& sample) const {
  const Offset hops = std::ssize(edges);
  require(sample.nodes.size() == 1 && sample.edges.size() == 1 && nodes.size() == edges.size() &&
              std::ssize(sample.edges[0].per_hop) == hops && hops <= kMaxPaddedHops,
          "only a plain sample of the typical one's hops, at most ", kMaxPaddedHops, ", is padded");
  const SampledNodes& drawn_nodes = sample.nodes[0];
  const SampledEdges& drawn_edges = sample.edges[0];
  Sample out = shape_for(*this, sample);
  const Parts rows(drawn_nodes.per_hop, out.nodes[0].per_hop);
  const Parts parts(drawn_edges.per_hop, out.edges[0].per_hop);
  require(rows.drawn[1] > 0 && rows.drawn[1] <= batch_size &&
              drawn_edges.offsets.size() == rows.drawn[hops] + 1 &&
              drawn_edges.ids.size() == parts.drawn[hops],
          "a padded sample has 1 to ", batch_size, " seeds, and is neither induced nor resampled");

  const Offset num_rows = rows.padded[hops + 1];
  const Offset num_edges = parts.padded[hops];
  out.nodes[0].ids = context.allocate<Offset>(num_rows);
  out.nodes[0].roots = context.allocate<Offset>(drawn_nodes.roots.empty() ? 0 : num_rows);
  out.edges[0].index = context.allocate<Offset>(2 * num_edges);
  out.edges[0].ids = context.allocate<Offset>(num_edges);
  out.edges[0].offsets = context.allocate<Offset>(rows.padded[hops] + 1);
  const PadSample write{static_cast<int>(hops), rows, parts, SampleView(drawn_nodes, drawn_edges),
                        SampleView(out.nodes[0], out.edges[0])};
  const Offset size = std::max(num_rows, num_edges);
  if (context.device.is_cuda()) {
    cuda::launch(context, "pad", size, write);
  } else {
    for (Offset i = 0; i < size; ++i) write(i);
  }
  return out;
}

}  // namespace khop
