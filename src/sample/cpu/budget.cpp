#include "khop/sample/budget.h"

#include <unordered_map>

#include "khop/base/error.h"
#include "sample/cpu/draw.h"

namespace khop {
namespace {

constexpr Offset kVotedNeighbours = 50;
constexpr double kTaken = -1;

struct Pool {
  std::vector<Offset> nodes;
  std::unordered_map<Offset, double> votes;  // kTaken for those in `nodes`
  Array<Offset> newest;

  void take(std::vector<Offset> more) {
    for (const Offset node : more) votes[node] = kTaken;
    nodes.insert(nodes.end(), more.begin(), more.end());
    newest = Array<Offset>(std::move(more));
  }

  void vote(const Draws& draws) {
    for (Offset list = 0; list + 1 < draws.offsets.size(); ++list) {
      const Offset first = draws.offsets[list];
      const Offset last = draws.offsets[list + 1];
      for (Offset at = first; at < last; ++at) {
        double& own = votes[draws.sources[at]];
        if (own != kTaken) own += 1.0 / static_cast<double>(last - first);
      }
    }
  }

  void draw_new(Offset count, Rng rng) {
    std::vector<std::pair<double, Offset>> ranked;
    for (const auto& [node, own] : votes) {
      const auto wait = static_cast<double>(exponential(rng.bits(node) >> 32));
      if (own != kTaken) ranked.emplace_back(wait / (own * own), node);
    }
    std::vector<Offset> drawn(std::min(count, std::ssize(ranked)));
    std::ranges::partial_sort(ranked, ranked.begin() + std::ssize(drawn));
    for (std::size_t i = 0; i < drawn.size(); ++i) drawn[i] = ranked[i].second;
    take(std::move(drawn));
  }
};

}  // namespace

std::vector<Array<Offset>> nodes_by_budget(const Graph& graph,
                                           const std::vector<std::vector<Offset>>& counts,
                                           const Seeds& seeds) {
  check_seeds(graph, {}, seeds);
  require(counts.size() == graph.types().size(), "there must be counts for every node type");
  std::vector<Pool> pools(counts.size());
  for (std::size_t t = 0; t < pools.size(); ++t) {
    require(counts[t].size() == counts[0].size(), "every node type needs a count for each hop");
    for (const Offset count : counts[t]) require(count >= 0, "a count is ", count);
    pools[t].take({seeds.ids[t].begin(), seeds.ids[t].end()});
  }
  for (std::size_t hop = 0; hop < counts[0].size(); ++hop) {
    const Rng rng = seeded_rng(seeds.random_seed).branch(hop);
    for (int r = 0; r < std::ssize(graph.relations()); ++r) {
      const Relation& relation = graph.relations()[r];
      DrawRule rule =
          eligibility_rule(view_of(relation, graph.types()), {}, {}, excluded_of(seeds, r));
      rule.fanout = kVotedNeighbours;
      rule.rng = rng.branch(2 * r);
      Draws draws;
      draw(rule, {pools[relation.destination_type].newest, {}}, draws);
      pools[relation.source_type].vote(draws);
    }
    for (std::size_t t = 0; t < pools.size(); ++t) {
      pools[t].draw_new(counts[t][hop], rng.branch(2 * t + 1));
    }
  }
  std::vector<Array<Offset>> nodes;
  nodes.reserve(pools.size());
  for (Pool& pool : pools) nodes.emplace_back(std::move(pool.nodes));
  return nodes;
}

}  // namespace khop
