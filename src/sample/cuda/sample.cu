// Queues a whole sample on a GPU, and collects it.
#include <numeric>

#include "base/cuda/arena.h"
#include "khop/base/error.h"
#include "khop/sample/gpu.h"
#include "sample/cuda/steps.h"

namespace khop {
namespace {

// A hop that could draw more edges than this waits for its true count before it allocates.
constexpr Offset kMaxBlindEdges = Offset{1} << 25;

struct CopyOffsets {
  Offset size;
  const Offset* from;
  Offset* to;

  KHOP_HOST_DEVICE void operator()(Offset i) const { to[i] = from[i]; }
};

}  // namespace

struct PendingSample::State {
  // The most nodes that a sample can have so far, by type.
  struct NodeBounds {
    std::vector<Offset> seeds;
    std::vector<Offset> all;
    std::vector<Offset> newest;  // those that the last hop added
  };

  State(const Context& given, ResidentGraph resident, SampleOptions asked)
      : context(given), graph(std::move(resident)), options(std::move(asked)), transfers(given) {}

  Offset* new_size() { return sizes.data() + sizes_used++; }
  Offset read(const Offset* size) const { return host_sizes[size - sizes.data()]; }

  // Sends the seeds, the cargo and room for every size in one copy.
  void upload(const Seeds& seeds, const Cargo& host_cargo) {
    const Offset relations = std::ssize(graph.relations);
    const Offset num_sizes = 2 + std::ssize(seeds.ids) + (2 * options.hops() + 1) * relations;
    Offset total = num_sizes + seeds.times.size();
    for (const auto& ids : seeds.ids) total += 2 * ids.size();
    for (const auto& positions : seeds.excluded) total += positions.size();
    for (const auto& values : host_cargo) total += values.size();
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
    finished = new_size();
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
      bounds.seeds.push_back(ids.size());
    }
    bounds.all = bounds.newest = bounds.seeds;
    for (const auto& values : host_cargo) cargo.push_back(append(values));
    const auto times = append(seeds.times);
    for (int r = 0; r < relations; ++r) {
      rules.push_back(eligibility_rule(view_of(graph.relations[r], graph.types), options, times,
                                       append(excluded_of(seeds, r))));
      const MovedLists moved = graph.moved.empty() ? MovedLists{} : graph.moved[r];
      moved_rules.push_back(
          eligibility_rule(view_of(moved, graph.all_types()), options, times, {}));
      maps.push_back(map_of(moved));
    }
    hops.resize(relations);
    cuda::copy(context, device.data(), host.data(), host.bytes());
  }

  Offset row_bound(const NodeBounds& known, std::size_t relation) const {
    const int type = graph.relations[relation].destination_type;
    return options.resample ? known.all[type] : known.newest[type];
  }

  // The most edges that a hop can draw, or -1 if they must be counted.
  Offset blind_edges(const NodeBounds& known, std::size_t relation, Offset hop) const {
    const Offset edges = row_bound(known, relation) * options.fanouts[relation][hop];
    return edges >= 0 && edges <= kMaxBlindEdges ? edges : -1;
  }

  // The bounds after a hop that draws at most these many edges of each relation.
  NodeBounds grown(NodeBounds known, const std::vector<Offset>& edges) const {
    std::ranges::fill(known.newest, 0);
    for (std::size_t r = 0; r < edges.size(); ++r)
      known.newest[graph.relations[r].source_type] += edges[r];
    for (std::size_t t = 0; t < nodes.size(); ++t) {
      const Offset distinct = options.has_roots() ? kMaxNodes + 1 : graph.all_types()[t].count;
      known.newest[t] = std::min(known.newest[t], distinct);
      known.all[t] = std::min(known.all[t] + known.newest[t], known.seeds[t] + distinct);
    }
    return known;
  }

  // The most nodes up to the next hop that must be counted, so that one table serves until then.
  std::vector<Offset> foreseen(Offset hop) const {
    NodeBounds known = bounds;
    for (std::vector<Offset> edges(hops.size()); hop < options.hops(); ++hop) {
      for (std::size_t r = 0; r < edges.size(); ++r) edges[r] = blind_edges(known, r, hop);
      if (std::ranges::count(edges, -1) > 0) break;
      known = grown(known, edges);
    }
    return known.all;
  }

  // Returns a bound on the edges.
  Offset count(int relation, Offset hop, std::uint64_t random_seed) {
    const int type = graph.relations[relation].destination_type;
    cuda::HopDraws& draws = hops[relation].emplace_back();
    draws.rule = hop_rule(rules[relation], options, random_seed, relation, hop);
    draws.moved_rule = hop_rule(moved_rules[relation], options, random_seed, relation, hop);
    draws.map = maps[relation];
    draws.first_row = ends[type][options.resample ? 0 : hop];
    draws.last_row = ends[type][hop + 1];
    draws.row_bound = row_bound(bounds, relation);
    draws.num_edges = new_size();
    draws.finished = finished;
    cuda::count_draws(context, nodes[type], draws);
    draws.edge_bound = blind_edges(bounds, relation, hop);
    if (draws.edge_bound >= 0) return draws.edge_bound;
    cuda::read_total(context, draws);
    const auto total = transfers.download(sizes.slice(sizes_used - 1, sizes_used));
    transfers.wait();
    if (total[0] >= kMaxNodes) {
      fail<MemoryError>("one hop would draw ", total[0],
                        " edges, but a GPU sample holds fewer than ", kMaxNodes,
                        "; use fewer seeds or smaller fan-outs");
    }
    return draws.edge_bound = total[0];
  }

  void expand(Offset hop, std::uint64_t random_seed) {
    std::vector<Offset> edges(hops.size());
    for (int r = 0; r < std::ssize(hops); ++r) edges[r] = count(r, hop, random_seed);
    bounds = grown(bounds, edges);
    const std::vector<Offset> capacities = foreseen(hop + 1);
    for (std::size_t t = 0; t < nodes.size(); ++t) {
      if (bounds.newest[t] == 0) continue;
      cuda::reserve(context, nodes[t], capacities[t], options.has_roots());
      nodes[t].bound = bounds.all[t];
    }
    for (std::size_t r = 0; r < hops.size(); ++r) {
      const Relation& relation = graph.relations[r];
      if (edges[r] == 0) continue;
      cuda::draw_edges(context, nodes[relation.destination_type], nodes[relation.source_type],
                       hops[r].back(), new_size());
    }
    for (std::size_t t = 0; t < nodes.size(); ++t) ends[t].push_back(nodes[t].size);
  }

  void count_induced() {
    for (cuda::NodeList& list : nodes)
      cuda::reserve(context, list, list.bound, options.has_roots());
    for (std::size_t r = 0; r < hops.size(); ++r) {
      const Relation& relation = graph.relations[r];
      induced_totals.push_back(new_size());
      induced.push_back(cuda::count_induced(context, rules[r], nodes[relation.destination_type],
                                            nodes[relation.source_type], hops[r],
                                            induced_totals.back()));
    }
  }

  // The nodes and the cargo share one allocation. The edges, which are larger and are seldom kept
  // for long, have another.
  std::vector<SampledNodes> finish_nodes(const Context& output) {
    std::vector<SampledNodes> found;
    found.reserve(nodes.size());
    std::vector<Array<Offset>*> arrays;
    for (std::size_t t = 0; t < nodes.size(); ++t) {
      const Offset size = read(nodes[t].size);
      SampledNodes& own = found.emplace_back();
      own.ids = nodes[t].ids.slice(0, size);
      own.roots = nodes[t].roots.slice(0, options.has_roots() ? size : 0);
      for (std::size_t hop = 1; hop < ends[t].size(); ++hop) {
        own.per_hop.push_back(read(ends[t][hop]) - read(ends[t][hop - 1]));
      }
      arrays.insert(arrays.end(), {&own.ids, &own.roots});
    }
    for (auto& values : cargo) arrays.push_back(&values);

    Offset bytes = 0;
    for (const auto* array : arrays) bytes += cuda::Arena::room_for(array->size());
    cuda::Arena arena(output, bytes);
    std::vector<CopyOffsets> copies;
    for (auto* array : arrays) {
      const auto from = std::exchange(*array, arena.context().allocate<Offset>(array->size()));
      copies.push_back({from.size(), from.data(), array->data()});
    }
    cuda::launch_jobs(output, "write_nodes", copies);
    return found;
  }

  Offset rows_of(const cuda::HopDraws& hop) const {
    return read(hop.last_row) - read(hop.first_row);
  }

  // The sizes of a relation's `index`, `ids` and `offsets`.
  std::array<Offset, 3> edge_sizes(std::size_t r) const {
    Offset edges = options.induced ? read(induced_totals[r]) : 0;
    Offset rows = 0;
    for (const cuda::HopDraws& hop : hops[r]) {
      edges += read(hop.num_edges);
      rows += rows_of(hop);
    }
    return {2 * edges, edges, rows + 1};
  }

  // Adds the work of writing the drawn edges to `writes`.
  SampledEdges finish_relation(const Context& output, std::size_t r,
                               std::vector<cuda::DrawsOutput>& writes) const {
    const auto size = edge_sizes(r);
    SampledEdges out{output.allocate<Offset>(size[0]),
                     output.allocate<Offset>(size[1]),
                     output.allocate<Offset>(size[2]),
                     {}};
    const auto from = [&](Offset edge) {
      return cuda::EdgeOutput{out.index.begin() + edge, out.index.begin() + size[1] + edge,
                              out.ids.begin() + edge};
    };
    if (hops[r].empty()) cuda::fill(output, out.offsets.data(), 0, out.offsets.bytes());
    Offset edges = 0;
    Offset* offsets = out.offsets.data();
    for (const cuda::HopDraws& hop : hops[r]) {
      const Offset drawn = out.per_hop.emplace_back(read(hop.num_edges));
      const Offset num_offsets = rows_of(hop) + (&hop == &hops[r].back() ? 1 : 0);
      writes.push_back({std::max(num_offsets, drawn), num_offsets, drawn, edges, hop.offsets.view,
                        hop.positions.data(), hop.sources.data(), hop.destinations.data(),
                        hop.rule.relation.edge_ids, hop.moved_rule.relation.edge_ids, from(edges),
                        offsets});
      edges += drawn;
      offsets += num_offsets;
    }
    if (edges < size[1]) {
      cuda::write_induced(output, induced[r], nodes[graph.relations[r].destination_type],
                          nodes[graph.relations[r].source_type], from(edges));
    }
    return out;
  }

  std::vector<SampledEdges> finish_edges(const Context& output) const {
    Offset bytes = 0;
    for (std::size_t r = 0; r < hops.size(); ++r) {
      for (const Offset size : edge_sizes(r)) bytes += cuda::Arena::room_for(size);
    }
    cuda::Arena arena(output, bytes);
    std::vector<SampledEdges> found(hops.size());
    std::vector<cuda::DrawsOutput> writes;
    for (std::size_t r = 0; r < hops.size(); ++r)
      found[r] = finish_relation(arena.context(), r, writes);
    cuda::launch_jobs(output, "write_edges", writes);
    return found;
  }

  const Context context;
  const ResidentGraph graph;
  const SampleOptions options;
  Array<Offset> sizes;  // its memory also holds what the rules point at
  Offset sizes_used = 0;
  Offset* finished = nullptr;  // for `scan_counts`
  Array<Offset> host_sizes;
  Cargo cargo;
  NodeBounds bounds;
  std::vector<DrawRule> rules;                    // [relation]
  std::vector<DrawRule> moved_rules;              // [relation]
  std::vector<ListMap> maps;                      // [relation]
  std::vector<cuda::NodeList> nodes;              // [type]
  std::vector<std::vector<const Offset*>> ends;   // [type]: 0, then the size after each hop
  std::vector<std::vector<cuda::HopDraws>> hops;  // [relation][hop]
  std::vector<cuda::InducedEdges> induced;        // [relation]
  std::vector<Offset*> induced_totals;            // [relation]
  cuda::InFlight transfers;                       // last, so that it waits before anything is freed
};

PendingSample::PendingSample(const Context& context, const ResidentGraph& graph,
                             const SampleOptions& options, const Seeds& seeds, const Cargo& cargo) {
  check_options(graph.host, options);
  check_seeds(graph.host, options, seeds);
  for (const Relation& relation : graph.relations) {
    require(relation.indptr.device() == context.device, "sample: the graph is on ",
            relation.indptr.device().name(), " instead of ", context.device.name());
  }
  require(graph.moved.empty() || !(options.induced || has_exclusions(seeds)),
          "induced edges and exclusions need the folded graph");
  state_ = std::make_unique<State>(context, graph, options);
  state_->upload(seeds, cargo);
  for (Offset hop = 0; hop < options.hops(); ++hop) state_->expand(hop, seeds.random_seed);
  if (options.induced) state_->count_induced();
  state_->host_sizes = state_->transfers.download(state_->sizes);
  state_->transfers.mark();
}

PendingSample::~PendingSample() = default;

Sample PendingSample::finish(const Context& context, Cargo* cargo) {
  require(state_ != nullptr, "the sample is already finished");
  require(context.device == state_->context.device && context.stream == state_->context.stream,
          "a sample must finish on the stream that it began on");
  const auto state = std::move(state_);
  state->transfers.wait();
  Sample out{state->finish_nodes(context), state->finish_edges(context)};
  if (cargo != nullptr) *cargo = state->cargo;
  return out;
}

}  // namespace khop
