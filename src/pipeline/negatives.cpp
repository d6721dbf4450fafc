// Negatives by rejection, which nearly always ends at the first try. A source that is linked to
// most nodes then gets an exact draw among the rest, so the result is unbiased and always ends.
#include "pipeline/negatives.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/search.h"
#include "khop/base/error.h"

namespace khop {
namespace {

enum Stream : std::uint8_t { kSource, kExact, kTries };

}  // namespace

NodePool::NodePool(const NodeType& type, bool timed, const Array<double>& weights) : type_(type) {
  if (timed && !type.times.empty()) {
    order_.resize(type.count);
    ranks_.resize(type.count);
    std::iota(order_.begin(), order_.end(), 0);
    std::stable_sort(order_.begin(), order_.end(),
                     [&](NodeId a, NodeId b) { return type.times[a] < type.times[b]; });
    for (NodeId rank = 0; rank < type.count; ++rank) ranks_[order_[rank]] = rank;
  }
  if (weights.empty()) return;
  require(weights.size() == type.count, "negative_weight has ", weights.size(), " entries for ",
          type.count, " nodes");
  for (Offset i = 0; i < weights.size(); ++i) {
    require(std::isfinite(weights[i]) && weights[i] >= 0, "negative_weight[", i, "] is ",
            weights[i], ", but weights must be finite and not negative");
  }
  const double largest = *std::max_element(weights.begin(), weights.end());
  require(largest > 0, "negative_weight is zero for every node");
  const double scale = 0x1p61 / static_cast<double>(type.count);
  running_.assign(1, 0);
  for (Offset rank = 0; rank < type.count; ++rank) {
    const double weight = weights[order_.empty() ? rank : order_[rank]];
    running_.push_back(running_.back() +
                       (weight > 0 ? static_cast<Offset>(weight / largest * scale) + 1 : 0));
  }
}

Offset NodePool::existing(Time time) const {
  if (order_.empty()) return type_.count;
  return bisect(0, type_.count, [&](Offset rank) { return type_.times[order_[rank]] <= time; });
}

NodePool::Gaps NodePool::gaps_at(const std::vector<Offset>& nodes) const {
  Gaps gaps{{}, {0}};
  for (const Offset node : nodes) gaps.ranks.push_back(ranks_.empty() ? node : ranks_[node]);
  std::sort(gaps.ranks.begin(), gaps.ranks.end());
  gaps.ranks.erase(std::unique(gaps.ranks.begin(), gaps.ranks.end()), gaps.ranks.end());
  for (const Offset rank : gaps.ranks) {
    gaps.weight_before.push_back(gaps.weight_before.back() + weight_before(rank + 1) -
                                 weight_before(rank));
  }
  return gaps;
}

Offset NodePool::draw(Time time, std::uint64_t bits) const { return draw_except(time, bits, {}); }

Offset NodePool::draw_except(Time time, std::uint64_t bits, const Gaps& gaps) const {
  const Offset end = existing(time);
  const auto skipped = [&](Offset count) { return count > 0 ? gaps.weight_before[count] : 0; };
  const Offset count = std::ranges::lower_bound(gaps.ranks, end) - gaps.ranks.begin();
  const Offset total = weight_before(end) - skipped(count);
  if (total == 0) return -1;
  const Offset drawn = scale_to(bits, total);
  const auto is_passed = [&](Offset i) {
    return drawn + skipped(i) >= weight_before(gaps.ranks[i]);
  };
  const Offset point = drawn + skipped(bisect(0, count, is_passed));
  const Offset rank = running_.empty() ? point : list_of(running_.data(), end, point);
  return order_.empty() ? rank : order_[rank];
}

NegativeSampler::NegativeSampler(const Graph& graph, const LinkTargets& targets, bool draw_sources)
    : destinations_(graph.types()[targets.destination_type], !targets.times.empty(),
                    targets.destination_weights),
      relation_(targets.avoided_relation),
      same_type_(targets.source_type == targets.destination_type) {
  if (draw_sources)
    sources_.emplace(graph.types()[targets.source_type], !targets.times.empty(),
                     targets.source_weights);
  for (Offset i = 0; relation_ >= 0 && i < targets.sources.size(); ++i) {
    const Time time = targets.times.empty() ? kAnyTime : targets.times[i];
    targets_.push_back({targets.sources[i], targets.destinations[i], time});
    if (same_type_) targets_.push_back({targets.destinations[i], targets.sources[i], time});
  }
  std::sort(targets_.begin(), targets_.end());
}

std::span<const NegativeSampler::Known> NegativeSampler::targets_from(Offset source) const {
  const auto [first, last] =
      std::equal_range(targets_.begin(), targets_.end(), Known{source, 0, 0},
                       [](const Known& a, const Known& b) { return a.source < b.source; });
  return {first, last};
}

bool NegativeSampler::is_forbidden(NodePair pair, Time time) const {
  if (same_type_ && pair.source == pair.destination) return true;
  const auto earliest =
      std::lower_bound(targets_.begin(), targets_.end(),
                       Known{pair.source, pair.destination, std::numeric_limits<Time>::min()});
  return earliest != targets_.end() && !(Known{pair.source, pair.destination, time} < *earliest);
}

void NegativeSampler::try_candidates(const std::vector<Negative*>& waiting, Offset first_try,
                                     Offset tries, const EdgeFinder& find) const {
  std::vector<NodePair> candidates;
  std::vector<Negative*> owners;
  for (Negative* negative : waiting) {
    for (Offset i = first_try; i < first_try + tries; ++i) {
      const NodePair pair{negative->pair.source,
                          destinations_.draw(negative->time, negative->rng.bits(kTries + i))};
      if (pair.destination < 0 || (relation_ >= 0 && is_forbidden(pair, negative->time))) continue;
      candidates.push_back(pair);
      owners.push_back(negative);
    }
  }
  if (relation_ >= 0) {
    for (const FoundEdge& edge : find(relation_, candidates)) {
      if (edge.time <= owners[edge.query]->time) candidates[edge.query].destination = -1;
    }
  }
  for (std::size_t i = 0; i < owners.size(); ++i) {
    if (owners[i]->pair.destination < 0) owners[i]->pair = candidates[i];
  }
}

NodePool::Gaps NegativeSampler::gaps_until(const Links& links, Time time) const {
  std::vector<Offset> nodes(same_type_ ? 1 : 0, links.source);
  for (const Known& link : links.known) {
    if (link.time <= time) nodes.push_back(link.destination);
  }
  return destinations_.gaps_at(nodes);
}

NegativeSampler::Links NegativeSampler::links_of(Offset source,
                                                 const std::vector<FoundEdge>& edges) const {
  const std::span<const Known> targets = targets_from(source);
  Links links{source, {targets.begin(), targets.end()}};
  for (const FoundEdge& edge : edges) links.known.push_back({source, edge.destination, edge.time});
  for (const Known& link : links.known) links.latest = std::max(links.latest, link.time);
  links.gaps = gaps_until(links, kAnyTime);
  return links;
}

void NegativeSampler::draw_exactly(const std::vector<Negative*>& waiting,
                                   const EdgeFinder& find) const {
  const auto recall = [&](Offset source) -> const Links* {
    for (const Once<Links>& slot : *remembered_) {
      const Links* links = slot.find();
      if (links == nullptr || links->source == source) return links;
    }
    return nullptr;
  };
  std::map<Offset, const Links*> by_source;
  std::vector<NodePair> queries;
  for (const Negative* negative : waiting) {
    const Offset source = negative->pair.source;
    if (by_source.contains(source)) continue;
    by_source[source] = recall(source);
    if (by_source[source] == nullptr) queries.push_back({source, -1});
  }
  std::vector<std::vector<FoundEdge>> edges(queries.size());
  for (const FoundEdge& edge : find(relation_, queries)) edges[edge.query].push_back(edge);
  std::vector<Links> fresh(queries.size());
  for (std::size_t i = 0; i < queries.size(); ++i) {
    fresh[i] = links_of(queries[i].source, edges[i]);
    by_source[fresh[i].source] = &fresh[i];
    for (Once<Links>& slot : *remembered_) {
      if (slot.get([&] { return fresh[i]; }).source == fresh[i].source) break;
    }
  }

  for (Negative* negative : waiting) {
    const Links& links = *by_source[negative->pair.source];
    const Time time = negative->time;
    const std::uint64_t bits = negative->rng.bits(kExact);
    negative->pair.destination =
        time >= links.latest ? destinations_.draw_except(time, bits, links.gaps)
                             : destinations_.draw_except(time, bits, gaps_until(links, time));
  }
}

void NegativeSampler::draw(std::vector<Negative>& negatives, const EdgeFinder& find) const {
  std::vector<Negative*> waiting;
  for (Negative& negative : negatives) {
    if (sources_) negative.pair.source = sources_->draw(negative.time, negative.rng.bits(kSource));
    negative.pair.destination = -1;
    if (negative.pair.source >= 0) waiting.push_back(&negative);
  }
  Offset tried = 0;
  for (const Offset tries : {1, 3, 28}) {
    try_candidates(waiting, std::exchange(tried, tried + tries), tries, find);
    std::erase_if(waiting,
                  [](const Negative* negative) { return negative->pair.destination >= 0; });
  }
  if (relation_ >= 0) draw_exactly(waiting, find);
  std::erase_if(negatives, [](const Negative& negative) { return negative.pair.destination < 0; });
}

}  // namespace khop
