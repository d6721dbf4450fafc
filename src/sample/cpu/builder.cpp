#include "sample/cpu/builder.h"

namespace khop {
namespace {

// Writes value_of(i) over [offsets[i], offsets[i + 1]) for each of `lists` lists. Lists are short
// and uneven, so a fixed run is written first, which the next list overwrites; `end` bounds it.
template <class T, class ValueOf>
void repeat_by_offsets(const Offset* offsets, Offset lists, T* out, Offset end,
                       const ValueOf& value_of) {
  constexpr Offset kRun = 8;
  for (Offset i = 0; i < lists; ++i) {
    const auto value = static_cast<T>(value_of(i));
    Offset at = offsets[i] - offsets[0];
    if (at + kRun <= end) {
      std::fill_n(out + at, kRun, value);
      at += kRun;
    }
    for (; at < offsets[i + 1] - offsets[0]; ++at) out[at] = value;
  }
}

// The root of each edge drawn for `frontier`; empty unless disjoint.
Array<NodeId> roots_of_edges(const Frontier& frontier, const Offset* offsets) {
  if (frontier.roots.empty()) return {};
  auto roots = pooled_array<NodeId>(offsets[frontier.size()] - offsets[0]);
  repeat_by_offsets(offsets, frontier.size(), roots.begin(), roots.size(),
                    [&](Offset i) { return frontier.roots[i]; });
  return roots;
}

}  // namespace

SampleBuilder::SampleBuilder(const Graph& graph, const SampleOptions& options, const Seeds& seeds)
    : graph_(graph), options_(options), edges_(graph.bases().size()) {
  Offset root = 0;
  for (std::size_t type = 0; type < seeds.ids.size(); ++type) {
    const Array<Offset>& ids = seeds.ids[type];
    nodes_.push_back({NodeSet(graph.types()[type].count, ids, options.has_roots() ? root : -1),
                      {0, ids.size()}});
    root += ids.size();
  }
  for (Edges& edges : edges_) edges.starts = {0};
}

const SampleBuilder::Nodes& SampleBuilder::destination_nodes(int relation) const {
  return nodes_[graph_.bases()[relation].destination_type];
}

std::pair<Offset, Offset> SampleBuilder::rows_of(const Nodes& nodes, Offset hop) const {
  return {options_.resample ? 0 : nodes.starts[hop], nodes.starts[hop + 1]};
}

Frontier SampleBuilder::frontier(int relation) const {
  const auto [first, last] = rows_of(destination_nodes(relation), hop());
  return destinations(relation).slice(first, last);
}

Frontier SampleBuilder::destinations(int relation) const {
  return destination_nodes(relation).set.all();
}

void SampleBuilder::close_hop() {
  for (int relation = 0; relation < std::ssize(edges_); ++relation) {
    Edges& edges = edges_[relation];
    const Offset* offsets = &edges.drawn.offsets[edges.starts.back()];
    const auto roots = roots_of_edges(frontier(relation), offsets);
    nodes_[graph_.bases()[relation].source_type].set.add(edges.drawn.sources.data() + offsets[0],
                                                         roots.data(),
                                                         edges.drawn.sources.size() - offsets[0]);
    edges.starts.push_back(edges.drawn.offsets.size() - 1);
  }
  for (Nodes& nodes : nodes_) nodes.starts.push_back(nodes.set.size());
}

void SampleBuilder::add_induced(int relation, Offset first_row, Draws& eligible) {
  Edges& edges = edges_[relation];
  const Offset rows = eligible.offsets.size() - 1;
  const auto roots = roots_of_edges(destinations(relation).slice(first_row, first_row + rows),
                                    eligible.offsets.data());
  nodes_[graph_.bases()[relation].source_type].set.find(eligible.sources.data(), roots.data(),
                                                        eligible.sources.size());
  std::vector<Offset> drawn;
  for (Offset i = 0; i < rows; ++i) {
    const Offset row = first_row + i;
    drawn.clear();
    for (Offset hop = 0; hop < options_.hops(); ++hop) {
      const auto [first, last] = rows_of(destination_nodes(relation), hop);
      if (row < first || row >= last) continue;
      const Offset* range = &edges.drawn.offsets[edges.starts[hop] + row - first];
      drawn.insert(drawn.end(), edges.drawn.edge_ids.data() + range[0],
                   edges.drawn.edge_ids.data() + range[1]);
    }
    std::sort(drawn.begin(), drawn.end());
    for (Offset at = eligible.offsets[i]; at < eligible.offsets[i + 1]; ++at) {
      const Offset id = eligible.edge_ids[at];
      if (eligible.sources[at] < 0 || std::binary_search(drawn.begin(), drawn.end(), id)) continue;
      *edges.drawn.sources.extend(1) = eligible.sources[at];
      *edges.drawn.edge_ids.extend(1) = id;
      *edges.induced_destinations.extend(1) = row;
    }
  }
}

SampledEdges SampleBuilder::finish_edges(int relation) {
  const Edges& edges = edges_[relation];
  const Offset count = edges.drawn.edge_ids.size();
  SampledEdges out{pooled_array<Offset>(2 * count),
                   edges.drawn.edge_ids.array(),
                   edges.drawn.offsets.array(),
                   {}};
  Offset* next = std::copy_n(edges.drawn.sources.data(), count, out.index.begin());
  for (Offset hop = 0; hop < options_.hops(); ++hop) {
    const auto rows = rows_of(destination_nodes(relation), hop);
    const Offset* offsets = &out.offsets[edges.starts[hop]];
    out.per_hop.push_back(offsets[rows.second - rows.first] - offsets[0]);
    repeat_by_offsets(offsets, rows.second - rows.first, next, out.per_hop.back(),
                      [&](Offset i) { return rows.first + i; });
    next += out.per_hop.back();
  }
  std::copy_n(edges.induced_destinations.data(), edges.induced_destinations.size(), next);
  return out;
}

Sample SampleBuilder::finish() {
  Sample out;
  for (const Nodes& nodes : nodes_) {
    const Frontier all = nodes.set.all();
    out.nodes.push_back({all.ids, all.roots, {}});
    for (std::size_t hop = 1; hop < nodes.starts.size(); ++hop) {
      out.nodes.back().per_hop.push_back(nodes.starts[hop] - nodes.starts[hop - 1]);
    }
  }
  for (int relation = 0; relation < std::ssize(edges_); ++relation) {
    out.edges.push_back(finish_edges(relation));
  }
  return out;
}

}  // namespace khop
