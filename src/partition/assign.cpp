#include "khop/partition/assign.h"

#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "base/random.h"
#include "khop/base/error.h"
#include "partition/assign_flat.h"

namespace khop {
namespace partition {

FlatGraph::FlatGraph(const Context& context, const Graph& graph, const PartitionOptions& options)
    : graph_(graph), parts_(options.parts), starts_{0} {
  const std::vector<NodeType>& types = graph.types();
  for (const NodeType& type : types) starts_.push_back(total_.nodes += type.count);
  require(parts_ >= 1 && parts_ <= size(), "parts is ", parts_,
          ", but must be from 1 to the number of nodes, which is ", size());
  require(options.seeds.empty() || options.seeds.size() == types.size(), "there are seeds for ",
          options.seeds.size(), " node types, but the graph has ", types.size());
  is_seed_.resize(size());
  for (std::size_t type = 0; type < options.seeds.size(); ++type) {
    check_node_ids(context, "seeds", options.seeds[type], types[type]);
    for (const Offset id : options.seeds[type]) is_seed_[starts_[type] + id] = true;
  }
  total_.seeds = std::count(is_seed_.begin(), is_seed_.end(), true);
  degrees_.resize(size());
  for (const Relation& relation : graph.relations()) {
    total_.edges += relation.indices.size();
    parallel_each(context, types[relation.destination_type].count, [&](Offset id) {
      degrees_[starts_[relation.destination_type] + id] +=
          relation.indptr[id + 1] - relation.indptr[id];
    });
  }
}

Labels FlatGraph::labels_of(const Owners& owners) const {
  require(owners.size() == graph_.types().size(), "the assignment has ", owners.size(),
          " node types, but the graph has ", graph_.types().size());
  Labels labels;
  labels.reserve(size());
  for (std::size_t type = 0; type < owners.size(); ++type) {
    require(owners[type].size() == graph_.types()[type].count, "the assignment has ",
            owners[type].size(), " entries for ", graph_.types()[type].count, " nodes");
    for (const std::int32_t part : owners[type]) {
      if (part < 0 || part >= parts_)
        fail<ValueError>("the assignment holds ", part, ", but parts are 0 to ", parts_ - 1);
      labels.push_back(part);
    }
  }
  return labels;
}

Owners FlatGraph::owners_of(const Labels& labels) const {
  Owners owners;
  for (std::size_t type = 0; type + 1 < starts_.size(); ++type) {
    owners.emplace_back(std::vector<std::int32_t>(labels.begin() + starts_[type],
                                                  labels.begin() + starts_[type + 1]));
  }
  return owners;
}

}  // namespace partition

using partition::FlatGraph;
using partition::Labels;

Owners assign_by_hash(const Context& context, const Graph& graph, const PartitionOptions& options) {
  const FlatGraph flat(context, graph, options);
  const Rng rng = seeded_rng(options.random_seed);
  Labels labels(flat.size());
  parallel_each(context, flat.size(),
                [&](Offset node) { labels[node] = rng.below(options.parts, node); });
  return flat.owners_of(labels);
}

PartitionSizes measure_parts(const Context& context, const Graph& graph,
                             const PartitionOptions& options, const Owners& owners) {
  const FlatGraph flat(context, graph, options);
  const Labels labels = flat.labels_of(owners);
  const std::vector<Offset> zeros(options.parts);
  PartitionSizes sizes{zeros, zeros, zeros};
  for (Offset node = 0; node < flat.size(); ++node) {
    const Offset part = labels[node];
    ++sizes.nodes[part];
    sizes.edges[part] += flat.load(node).edges;
    sizes.seeds[part] += flat.load(node).seeds;
    flat.each_source(node, [&](Offset source) { sizes.cut += labels[source] != part ? 1 : 0; });
  }
  return sizes;
}

UndirectedGraph undirected_graph(const Context& context, const Graph& graph,
                                 const PartitionOptions& options) {
  const FlatGraph flat(context, graph, options);
  std::vector<Offset> indptr(flat.size() + 1);
  flat.each_edge([&](Offset source, Offset destination) {
    ++indptr[source];
    ++indptr[destination];
  });
  // Each list is filled from its end, which leaves indptr at the starts.
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  std::vector<Offset> indices(indptr.back());
  flat.each_edge([&](Offset source, Offset destination) {
    indices[--indptr[source]] = destination;
    indices[--indptr[destination]] = source;
  });
  parallel_each(context, flat.size(), [&](Offset node) {
    std::sort(indices.begin() + indptr[node], indices.begin() + indptr[node + 1]);
  });

  Offset kept = 0;
  std::vector<Offset> weights(flat.size());
  for (Offset node = 0; node < flat.size(); ++node) {
    const Offset first = std::exchange(indptr[node], kept);
    for (Offset at = first; at < indptr[node + 1]; ++at) {
      if (at == first || indices[at] != indices[kept - 1]) indices[kept++] = indices[at];
    }
    const auto [nodes, edges, seeds] = flat.load(node).shares_of(flat.total());
    weights[node] = std::llround(4 * (nodes + edges + seeds) * static_cast<double>(flat.size()));
  }
  indptr.back() = kept;
  indices.resize(kept);
  return {Array(std::move(indptr)), Array(std::move(indices)), Array(std::move(weights))};
}

}  // namespace khop
