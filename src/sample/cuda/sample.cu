// Queues a whole sample on a GPU, and collects it.
#include <numeric>

#include "khop/base/error.h"
#include "khop/sample/gpu.h"
#include "sample/cuda/steps.h"

namespace khop {
namespace {

// A hop that could draw more edges than this waits for its true count before it allocates.
constexpr Offset kMaxBlindEdges = Offset{1} << 25;

}  // namespace

struct PendingSample::State {
  State(const Context& given, ResidentGraph resident, SampleOptions asked)
      : context(given), graph(std::move(resident)), options(std::move(asked)), transfers(given) {}

  Offset* new_size() { return sizes.data() + sizes_used++; }
  Offset read(const Offset* size) const { return host_sizes[size - sizes.data()]; }

  // Sends the seeds, and room for every size, in one copy.
  void upload(const Seeds& seeds) {
    const Offset relations = std::ssize(graph.relations);
    const Offset num_sizes = 1 + std::ssize(seeds.ids) + (2 * options.hops() + 1) * relations;
    Offset total = num_sizes + seeds.times.size();
    for (const auto& ids : seeds.ids) total += 2 * ids.size();
    for (const auto& positions : seeds.excluded) total += positions.size();
    const auto host = transfers.pinned<Offset>(total);
    const auto device = context.allocate<Offset>(total);
    Offset used = num_sizes;
    const auto append = [&](const Array<Offset>& values) {
      std::copy(values.begin(), values.end(), host.begin() + used);
      used += values.size();
      return device.slice(used - values.size(), used);
    };

    std::fill_n(host.begin(), num_sizes, 0);
    sizes = device.slice(0, num_sizes);
    const Offset* zero = new_size();
    Offset root = 0;
    for (const auto& ids : seeds.ids) {
      std::vector<Offset> roots(ids.size());
      std::iota(roots.begin(), roots.end(), root);
      root += ids.size();
      host[sizes_used] = ids.size();
      nodes.push_back(
          {append(ids), append(Array<Offset>(std::move(roots))), {}, new_size(), ids.size()});
      if (!options.has_roots()) nodes.back().roots = {};
      ends.push_back({zero, nodes.back().size});
      newest_bounds.push_back(ids.size());
      num_seeds.push_back(ids.size());
    }
    const auto times = append(seeds.times);
    for (int r = 0; r < relations; ++r) {
      rules.push_back(eligibility_rule(view_of(graph.relations[r], graph.types), options, times,
                                       append(excluded_of(seeds, r))));
    }
    hops.resize(relations);
    cuda::copy(context, device.data(), host.data(), host.bytes());
  }

  void count(int relation, Offset hop, std::uint64_t random_seed) {
    const int type = graph.relations[relation].destination_type;
    cuda::HopDraws& draws = hops[relation].emplace_back();
    draws.rule = hop_rule(rules[relation], options, random_seed, relation, hop);
    draws.first_row = ends[type][options.resample ? 0 : hop];
    draws.last_row = ends[type][hop + 1];
    draws.row_bound = options.resample ? nodes[type].bound : newest_bounds[type];
    draws.num_edges = new_size();
    cuda::count_draws(context, nodes[type], draws);
    draws.edge_bound = draws.row_bound * draws.rule.fanout;
    if (draws.edge_bound >= 0 && draws.edge_bound <= kMaxBlindEdges) return;
    const auto total =
        transfers.download(draws.offsets.slice(draws.row_bound, draws.row_bound + 1));
    transfers.wait();
    draws.edge_bound = total[0];
    if (total[0] >= kMaxNodes) {
      fail<MemoryError>("one hop would draw ", total[0],
                        " edges, but a GPU sample holds fewer than ", kMaxNodes,
                        "; use fewer seeds or smaller fan-outs");
    }
  }

  void expand(Offset hop, std::uint64_t random_seed) {
    std::vector<Offset> arriving(nodes.size());
    for (int r = 0; r < std::ssize(hops); ++r) {
      count(r, hop, random_seed);
      arriving[graph.relations[r].source_type] += hops[r].back().edge_bound;
    }
    for (std::size_t t = 0; t < nodes.size(); ++t) {
      const Offset distinct = options.has_roots() ? kMaxNodes + 1 : graph.types[t].count;
      newest_bounds[t] = std::min(arriving[t], distinct);
      if (arriving[t] == 0) continue;
      cuda::reserve(context, nodes[t],
                    std::min(nodes[t].bound + newest_bounds[t], num_seeds[t] + distinct),
                    options.has_roots());
    }
    for (std::size_t r = 0; r < hops.size(); ++r) {
      const Relation& relation = graph.relations[r];
      if (hops[r].back().edge_bound == 0) continue;
      cuda::draw_edges(context, nodes[relation.destination_type], nodes[relation.source_type],
                       hops[r].back(), new_size());
    }
    for (std::size_t t = 0; t < nodes.size(); ++t) ends[t].push_back(nodes[t].size);
  }

  void count_induced() {
    for (cuda::NodeList& list : nodes) {
      if (list.rows.memory.empty()) cuda::reserve(context, list, list.bound, options.has_roots());
    }
    for (std::size_t r = 0; r < hops.size(); ++r) {
      const Relation& relation = graph.relations[r];
      induced_totals.push_back(new_size());
      induced.push_back(cuda::count_induced(context, rules[r], nodes[relation.destination_type],
                                            nodes[relation.source_type], hops[r],
                                            induced_totals.back()));
    }
  }

  SampledNodes finish_nodes(const Context& output, std::size_t type) const {
    const Offset size = read(nodes[type].size);
    SampledNodes out{
        output.allocate<Offset>(size), output.allocate<Offset>(options.has_roots() ? size : 0), {}};
    cuda::copy(output, out.ids.data(), nodes[type].ids.data(), out.ids.bytes());
    cuda::copy(output, out.roots.data(), nodes[type].roots.data(), out.roots.bytes());
    for (std::size_t hop = 1; hop < ends[type].size(); ++hop) {
      out.per_hop.push_back(read(ends[type][hop]) - read(ends[type][hop - 1]));
    }
    return out;
  }

  SampledEdges finish_edges(const Context& output, std::size_t r) const {
    const auto rows_of = [&](const cuda::HopDraws& hop) {
      return read(hop.last_row) - read(hop.first_row);
    };
    Offset total = options.induced ? read(induced_totals[r]) : 0;
    Offset rows = 0;
    for (const cuda::HopDraws& hop : hops[r]) {
      total += read(hop.num_edges);
      rows += rows_of(hop);
    }
    SampledEdges out{output.allocate<Offset>(2 * total),
                     output.allocate<Offset>(total),
                     output.allocate<Offset>(rows + 1),
                     {}};
    const auto from = [&](Offset edge) {
      return cuda::EdgeOutput{out.index.begin() + edge, out.index.begin() + total + edge,
                              out.ids.begin() + edge};
    };
    if (hops[r].empty()) cuda::fill(output, out.offsets.data(), 0, out.offsets.bytes());
    Offset edges = 0;
    Offset* offsets = out.offsets.data();
    for (const cuda::HopDraws& hop : hops[r]) {
      out.per_hop.push_back(read(hop.num_edges));
      cuda::write_draws(output, hop, rows_of(hop), out.per_hop.back(), edges, from(edges), offsets);
      edges += out.per_hop.back();
      offsets += rows_of(hop);
    }
    if (edges < total) {
      cuda::write_induced(output, induced[r], nodes[graph.relations[r].destination_type],
                          nodes[graph.relations[r].source_type], from(edges));
    }
    return out;
  }

  const Context context;
  const ResidentGraph graph;
  const SampleOptions options;
  Array<Offset> sizes;  // its memory also holds what the rules point at
  Offset sizes_used = 0;
  Array<Offset> host_sizes;
  std::vector<DrawRule> rules;                    // [relation]
  std::vector<cuda::NodeList> nodes;              // [type]
  std::vector<Offset> num_seeds;                  // [type]
  std::vector<Offset> newest_bounds;              // [type]: on the nodes that the last hop added
  std::vector<std::vector<const Offset*>> ends;   // [type]: 0, then the size after each hop
  std::vector<std::vector<cuda::HopDraws>> hops;  // [relation][hop]
  std::vector<cuda::InducedEdges> induced;        // [relation]
  std::vector<Offset*> induced_totals;            // [relation]
  cuda::InFlight transfers;                       // last, so that it waits before anything is freed
};

PendingSample::PendingSample(const Context& context, const ResidentGraph& graph,
                             const SampleOptions& options, const Seeds& seeds) {
  check_options(graph.host, options);
  check_seeds(graph.host, options, seeds);
  for (const Relation& relation : graph.relations) {
    require(relation.indptr.device() == context.device, "sample: the graph is on ",
            relation.indptr.device().name(), " instead of ", context.device.name());
  }
  state_ = std::make_unique<State>(context, graph, options);
  state_->upload(seeds);
  for (Offset hop = 0; hop < options.hops(); ++hop) state_->expand(hop, seeds.random_seed);
  if (options.induced) state_->count_induced();
  state_->host_sizes = state_->transfers.download(state_->sizes);
  state_->transfers.mark();
}

PendingSample::~PendingSample() = default;

Sample PendingSample::finish(const Context& context) {
  require(state_ != nullptr, "the sample is already finished");
  require(context.device == state_->context.device && context.stream == state_->context.stream,
          "a sample must finish on the stream that it began on");
  const auto state = std::move(state_);
  state->transfers.wait();
  Sample out;
  for (std::size_t t = 0; t < state->nodes.size(); ++t)
    out.nodes.push_back(state->finish_nodes(context, t));
  for (std::size_t r = 0; r < state->hops.size(); ++r)
    out.edges.push_back(state->finish_edges(context, r));
  return out;
}

Array<Offset> eligible_degrees(const Context& context, const ResidentGraph& graph, int relation,
                               const SampleOptions& options, const Seeds& seeds,
                               const Array<Offset>& ids, const Array<Offset>& roots,
                               const SelfLoops& loops) {
  const Relation& edges = graph.relations.at(relation);
  const auto times = cuda::upload(context, seeds.times);
  const auto excluded = cuda::upload(context, excluded_of(seeds, relation));
  const DrawRule rule = eligibility_rule(view_of(edges, graph.types), options, times, excluded);
  auto result = context.allocate<Offset>(ids.size());
  Offset* degrees = result.data();
  const Offset* nodes = ids.data();
  const Offset num_nodes = graph.types[edges.destination_type].count;
  const Offset* root_of = roots.size() == ids.size() ? roots.data() : nullptr;
  const Offset num_roots = options.timed ? times.size() : kMaxNodes;
  const LoopsView left_out = view_of(loops);
  cuda::launch(context, "eligible_degrees", ids.size(), [=] KHOP_HOST_DEVICE(Offset i) {
    // A user may have overwritten the sample's ids, and a bad read would cost the whole context.
    const Offset root = root_of != nullptr ? root_of[i] : 0;
    const bool known = nodes[i] >= 0 && nodes[i] < num_nodes && root >= 0 && root < num_roots;
    degrees[i] = 0;
    if (!known) return;
    const Candidates list = rule.candidates(nodes[i], root);
    degrees[i] = rule.count_eligible(list) - rule.count_loops(list, nodes[i], left_out);
  });
  return result;
}

}  // namespace khop
