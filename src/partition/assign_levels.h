// The levels of the streaming partitioner: the graph itself, and graphs of its clusters. Both tell
// how strongly a node is linked to each label, so that one algorithm serves them.
#pragma once

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/random.h"
#include "partition/assign_flat.h"

namespace khop::partition {

struct Link {
  Offset from, to, weight;
};

// The graph itself. Its lists hold in-edges only, so `prepare` sums up each node's out-edges in
// constant space: how many stay within its label, and a Boyer-Moore majority vote on the rest.
class StreamedLevel {
 public:
  explicit StreamedLevel(const FlatGraph& graph) : graph_(graph) {}

  Offset size() const { return graph_.size(); }
  Load load(Offset node) const { return graph_.load(node); }

  void prepare(const Labels& labels) {
    votes_.resize(size());
    for (Offset node = 0; node < size(); ++node) votes_[node] = {labels[node]};
    graph_.each_edge([&](Offset source, Offset destination) {
      Votes& votes = votes_[source];
      const Offset label = labels[destination];
      if (label == votes.own) {
        ++votes.staying;
      } else {
        if (votes.lead == 0) votes.rival = label;
        votes.lead += votes.rival == label ? 1 : -1;
      }
    });
  }

  // Calls visit(label, weight). A rival's lead is at most its true count, which favours staying.
  template <class Visit>
  void each_link(Offset node, const Labels& labels, const Visit& visit) const {
    graph_.each_source(node, [&](Offset source) { visit(labels[source], 1); });
    const Votes& votes = votes_[node];
    if (votes.staying > 0) visit(votes.own, votes.staying);
    if (votes.lead > 0) visit(votes.rival, votes.lead);
  }

  // The edges between clusters. Where they outnumber the budget, an even sample stands for them.
  std::vector<Link> links_between(const Labels& clusters, Rng rng) {
    votes_ = std::vector<Votes>();  // makes room
    Offset crossing = 0;
    graph_.each_edge([&](Offset a, Offset b) { crossing += clusters[a] != clusters[b] ? 1 : 0; });
    const Offset stride = ceil_div(crossing, std::max(size() / 4, kLeastBudget));
    std::vector<Link> links;
    std::uint64_t draw = 0;
    graph_.each_edge([&](Offset a, Offset b) {
      if (clusters[a] != clusters[b] && rng.below(stride, draw++) == 0)
        links.push_back({clusters[a], clusters[b], stride});
    });
    return links;
  }

 private:
  static constexpr Offset kLeastBudget = Offset{1} << 20;
  struct Votes {
    Offset own = 0, staying = 0, rival = 0, lead = 0;
  };

  const FlatGraph& graph_;
  std::vector<Votes> votes_;
};

// Clusters as the nodes of an undirected, weighted graph in memory.
class CoarseLevel {
 public:
  CoarseLevel(std::vector<Load> loads, std::vector<Link> links)
      : loads_(std::move(loads)), starts_(loads_.size() + 1) {
    for (Link& link : links) {
      if (link.from > link.to) std::swap(link.from, link.to);
    }
    std::sort(links.begin(), links.end(), [](const Link& a, const Link& b) {
      return std::tie(a.from, a.to) < std::tie(b.from, b.to);
    });
    std::size_t kept = 0;
    for (const Link link : links) {
      if (kept > 0 && links[kept - 1].from == link.from && links[kept - 1].to == link.to) {
        links[kept - 1].weight += link.weight;
      } else {
        links[kept++] = link;
        ++starts_[link.from];
        ++starts_[link.to];
      }
    }
    links.resize(kept);
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    neighbours_.resize(2 * kept);
    for (const Link& link : links) {
      neighbours_[--starts_[link.from]] = {link.to, link.weight};
      neighbours_[--starts_[link.to]] = {link.from, link.weight};
    }
  }

  Offset size() const { return std::ssize(loads_); }
  Load load(Offset node) const { return loads_[node]; }
  void prepare(const Labels&) const {}

  template <class Visit>
  void each_link(Offset node, const Labels& labels, const Visit& visit) const {
    for (Offset at = starts_[node]; at < starts_[node + 1]; ++at)
      visit(labels[neighbours_[at].first], neighbours_[at].second);
  }

  std::vector<Link> links_between(const Labels& clusters, Rng) const {
    std::vector<Link> links;
    for (Offset node = 0; node < size(); ++node) {
      each_link(node, clusters, [&](Offset cluster, Offset weight) {
        if (clusters[node] < cluster) links.push_back({clusters[node], cluster, weight});
      });
    }
    return links;
  }

 private:
  std::vector<Load> loads_;
  std::vector<Offset> starts_;
  std::vector<std::pair<Offset, Offset>> neighbours_;  // node and weight
};

// One node's weight of links to each label. Clearing costs only as much as was added.
class Tally {
 public:
  explicit Tally(Offset labels) : weights_(labels) {}

  // Neighbours with a negative label, which are not placed yet, are left out.
  template <class Level>
  void count(const Level& level, Offset node, const Labels& labels) {
    for (const Offset label : linked_) weights_[label] = 0;
    linked_.clear();
    level.each_link(node, labels, [&](Offset label, Offset weight) {
      if (label < 0) return;
      if (weights_[label] == 0) linked_.push_back(label);
      weights_[label] += weight;
    });
  }

  const std::vector<Offset>& linked() const { return linked_; }
  Offset operator[](Offset label) const { return weights_[label]; }

 private:
  std::vector<Offset> weights_, linked_;
};

}  // namespace khop::partition
