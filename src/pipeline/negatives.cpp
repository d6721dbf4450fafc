// Negatives by rejection, which nearly always ends at the first try. A source that is linked to
// most nodes then gets an exact draw among the rest, so the result is unbiased and always ends.
#include "pipeline/negatives.h"

#include <algorithm>
#include <cmath>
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

Offset NodePool::draw(Time time, std::uint64_t bits) const { return draw_except(time, bits, {}); }

Offset NodePool::draw_except(Time time, std::uint64_t bits,
                             const std::vector<Offset>& nodes) const {
  const Offset end = existing(time);
  std::vector<Offset> gaps;
  for (const Offset node : nodes) {
    const Offset rank = ranks_.empty() ? node : ranks_[node];
    if (rank < end) gaps.push_back(rank);
  }
  std::sort(gaps.begin(), gaps.end());
  gaps.erase(std::unique(gaps.begin(), gaps.end()), gaps.end());
  Offset total = weight_before(end);
  for (const Offset gap : gaps) total -= weight_before(gap + 1) - weight_before(gap);
  if (total == 0) return -1;
  Offset point = scale_to(bits, total);
  for (const Offset gap : gaps) {
    if (point >= weight_before(gap)) point += weight_before(gap + 1) - weight_before(gap);
  }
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
  return earliest != targets_.end() && *earliest <= Known{pair.source, pair.destination, time};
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

void NegativeSampler::draw_exactly(const std::vector<Negative*>& waiting,
                                   const EdgeFinder& find) const {
  std::vector<Offset> sources;
  sources.reserve(waiting.size());
  for (const Negative* negative : waiting) sources.push_back(negative->pair.source);
  std::sort(sources.begin(), sources.end());
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  std::vector<NodePair> queries;
  queries.reserve(sources.size());
  for (const Offset source : sources) queries.push_back({source, -1});
  std::vector<std::vector<FoundEdge>> edges(sources.size());
  for (const FoundEdge& edge : find(relation_, queries)) edges[edge.query].push_back(edge);

  for (Negative* negative : waiting) {
    const Offset source = negative->pair.source;
    std::vector<Offset> linked(same_type_ ? 1 : 0, source);
    for (const FoundEdge& edge :
         edges[std::lower_bound(sources.begin(), sources.end(), source) - sources.begin()]) {
      if (edge.time <= negative->time) linked.push_back(edge.destination);
    }
    for (const Known& target : targets_from(source)) {
      if (target.time <= negative->time) linked.push_back(target.destination);
    }
    negative->pair.destination =
        destinations_.draw_except(negative->time, negative->rng.bits(kExact), linked);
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
