#include "khop/features/plan.h"

#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "khop/base/error.h"
#include "khop/features/gather.h"

namespace khop {
namespace {

// Chances combine as sums of -log(1 - p), held in fixed point so that their order does not matter.
constexpr double kUnit = 0x1p32;
constexpr double kCertain = 0.999999;

Offset hazard_of(double chance) {
  return static_cast<Offset>(std::ceil(-std::log1p(-std::min(chance, kCertain)) * kUnit));
}
double chance_of(Offset hazard) { return -std::expm1(-static_cast<double>(hazard) / kUnit); }

// Adds to each source the hazard of being drawn by a destination that is expanded in this hop.
template <class ChanceOf>
void spread(const Context& context, const Relation& relation, Offset fanout,
            const ChanceOf& expanded, const Array<Offset>& hazards) {
  parallel_for(context, relation.indptr.size() - 1, 1024, [&](Offset first, Offset last) {
    for (Offset node = first; node < last; ++node) {
      const auto degree = static_cast<double>(relation.indptr[node + 1] - relation.indptr[node]);
      const double share =
          fanout < 0 ? 1 : std::min(1.0, static_cast<double>(fanout) / std::max(degree, 1.0));
      const Offset hazard = hazard_of(expanded(node) * share);
      for (Offset at = relation.indptr[node]; hazard > 0 && at < relation.indptr[node + 1]; ++at) {
        const std::atomic_ref sum(hazards[relation.indices[at]]);
        sum.fetch_add(hazard, std::memory_order_relaxed);
      }
    }
  });
}

void grow_clique(const Topology& links, std::vector<int>& members, std::vector<int> candidates,
                 std::vector<int>& best) {
  if (members.size() > best.size()) best = members;
  while (best.size() < kMaxShards && members.size() + candidates.size() > best.size()) {
    const int device = candidates.front();
    candidates.erase(candidates.begin());
    std::vector<int> linked = candidates;
    std::erase_if(linked, [&](int other) {
      const GpuLink there = links[device][other];
      const GpuLink back = links[other][device];
      return !(there.nvlink && there.peer_access && back.nvlink && back.peer_access);
    });
    members.push_back(device);
    grow_clique(links, members, linked, best);
    members.pop_back();
  }
}

}  // namespace

Array<Offset> out_degrees(const Context& context, const Graph& graph, int relation) {
  const Relation& edges = graph.relations().at(relation);
  auto degrees = zeroed_array<Offset>(graph.types()[edges.source_type].count);
  parallel_each(context, edges.indices.size(), [&](Offset at) {
    std::atomic_ref(degrees[edges.indices[at]]).fetch_add(1, std::memory_order_relaxed);
  });
  return degrees;
}

std::vector<Array<float>> access_probability(const Context& context, const Graph& graph,
                                             const SampleOptions& options, const Seeds& seeds,
                                             Offset batch_size) {
  check_options(graph, options);
  check_seeds(graph, options, seeds);
  require(batch_size > 0, "batch_size is ", batch_size, ", but must be positive");
  double num_seeds = 0;
  for (const auto& ids : seeds.ids) num_seeds += static_cast<double>(ids.size());
  // The hazards of having been reached before the last hop, and by now.
  std::vector<Array<Offset>> before;
  std::vector<Array<Offset>> now;
  for (std::size_t type = 0; type < seeds.ids.size(); ++type) {
    before.push_back(zeroed_array<Offset>(graph.types()[type].count));
    now.push_back(zeroed_array<Offset>(graph.types()[type].count));
    for (const Offset id : seeds.ids[type])
      now[type][id] += hazard_of(static_cast<double>(batch_size) / num_seeds);
  }
  for (Offset hop = 0; hop < options.hops(); ++hop) {
    std::vector<Array<Offset>> next;
    for (const auto& hazards : now) {
      next.push_back(zeroed_array<Offset>(hazards.size()));
      std::copy(hazards.begin(), hazards.end(), next.back().begin());
    }
    for (std::size_t r = 0; r < graph.relations().size(); ++r) {
      const Relation& relation = graph.relations()[r];
      const auto expanded = [&, type = relation.destination_type](Offset node) {
        return chance_of(now[type][node]) - (options.resample ? 0 : chance_of(before[type][node]));
      };
      spread(context, relation, options.fanouts[r][hop], expanded, next[relation.source_type]);
    }
    before = std::exchange(now, next);
  }
  std::vector<Array<float>> chances;
  for (const auto& hazards : now) {
    chances.push_back(zeroed_array<float>(hazards.size()));
    parallel_each(context, hazards.size(),
                  [&](Offset i) { chances.back()[i] = static_cast<float>(chance_of(hazards[i])); });
  }
  return chances;
}

CachePlan plan_cache(const Array<double>& scores, Offset rows_per_shard, int shards) {
  require(shards >= 1 && shards <= kMaxShards && rows_per_shard >= 0, "a cache has 1 to ",
          kMaxShards, " shards, of 0 rows or more");
  const Offset bad =
      parallel_find({}, scores.size(), [&](Offset i) { return std::isnan(scores[i]); });
  require(bad < 0, "scores[", bad, "] is NaN");
  const Offset cached =
      std::min({scores.size(), std::min(rows_per_shard, kMaxNodes) * shards, kMaxNodes});
  std::vector<Offset> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto hotter = [&](Offset a, Offset b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  };
  std::nth_element(order.begin(), order.begin() + cached, order.end(), hotter);
  std::sort(order.begin(), order.begin() + cached, hotter);

  CachePlan plan{zeroed_array<NodeId>(scores.size()), {}};
  std::fill(plan.slots.begin(), plan.slots.end(), -1);
  for (int shard = 0; shard < shards; ++shard) {
    plan.rows.push_back(zeroed_array<Offset>((cached + shards - 1 - shard) / shards));
  }
  for (Offset slot = 0; slot < cached; ++slot) {
    plan.slots[order[slot]] = static_cast<NodeId>(slot);
    plan.rows[slot % shards][slot / shards] = order[slot];
  }
  return plan;
}

std::vector<std::vector<int>> find_cliques(const Topology& links, std::vector<int> devices) {
  for (const auto& row : links) require(row.size() == links.size(), "the topology must be square");
  for (const int device : devices) {
    if (device < 0 || device >= std::ssize(links))
      fail<IndexError>("GPU ", device, " is not one of ", links.size());
  }
  std::sort(devices.begin(), devices.end());
  std::vector<std::vector<int>> cliques;
  while (!devices.empty()) {
    std::vector<int> members;
    std::vector<int>& best = cliques.emplace_back();
    grow_clique(links, members, devices, best);
    for (const int device : best) std::erase(devices, device);
  }
  return cliques;
}

}  // namespace khop
