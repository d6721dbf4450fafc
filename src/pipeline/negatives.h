#pragma once

#include <array>
#include <tuple>

#include "base/random.h"
#include "khop/pipeline/links.h"

namespace khop {

inline constexpr Time kAnyTime = std::numeric_limits<Time>::max();

// The nodes of one type, to draw from by weight among those that exist at a time.
class NodePool {
 public:
  NodePool(const NodeType& type, bool timed, const Array<double>& weights);

  // Nodes to leave out of a draw, arranged so that it takes a binary search however many they are.
  struct Gaps {
    std::vector<Offset> ranks;          // sorted and distinct
    std::vector<Offset> weight_before;  // of the gaps before each, and of all
  };
  Gaps gaps_at(const std::vector<Offset>& nodes) const;

  // Each is -1 if no node can be drawn.
  Offset draw(Time time, std::uint64_t bits) const;
  Offset draw_except(Time time, std::uint64_t bits, const Gaps& gaps) const;

 private:
  Offset existing(Time time) const;
  Offset weight_before(Offset rank) const { return running_.empty() ? rank : running_[rank]; }

  NodeType type_;
  std::vector<NodeId> order_;    // by time; empty without times
  std::vector<NodeId> ranks_;    // the inverse
  std::vector<Offset> running_;  // integer weights before each rank; empty if all are one
};

struct Negative {
  Offset target;  // among the batch's
  NodePair pair;
  Time time;
  Rng rng;
};

class NegativeSampler {
 public:
  NegativeSampler(const Graph& graph, const LinkTargets& targets, bool draw_sources);

  // Gives each negative its new ends, and removes those for which no node is left.
  void draw(std::vector<Negative>& negatives, const EdgeFinder& find) const;

 private:
  struct Known {
    Offset source;
    Offset destination;
    Time time;
    bool operator<(const Known& other) const {
      return std::tie(source, destination, time) <
             std::tie(other.source, other.destination, other.time);
    }
  };

  // All that a source is ever linked to.
  struct Links {
    Offset source = 0;
    std::vector<Known> known = {};
    Time latest = std::numeric_limits<Time>::min();
    NodePool::Gaps gaps = {};
  };
  static constexpr std::size_t kRemembered = 64;

  Links links_of(Offset source, const std::vector<FoundEdge>& edges) const;
  NodePool::Gaps gaps_until(const Links& links, Time time) const;
  std::span<const Known> targets_from(Offset source) const;
  bool is_forbidden(NodePair pair, Time time) const;
  void try_candidates(const std::vector<Negative*>& waiting, Offset first_try, Offset tries,
                      const EdgeFinder& find) const;
  void draw_exactly(const std::vector<Negative*>& waiting, const EdgeFinder& find) const;

  std::optional<NodePool> sources_;
  NodePool destinations_;
  int relation_;
  bool same_type_;
  std::vector<Known> targets_;  // sorted; both directions within one node type
  // The first sources to need an exact draw. The slots fill in order.
  std::shared_ptr<std::array<Once<Links>, kRemembered>> remembered_ =
      std::make_shared<std::array<Once<Links>, kRemembered>>();
};

}  // namespace khop
