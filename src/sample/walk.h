// How one walk takes one step. Every back end runs these functions.
//
// node2vec's bias is met by rejection: draw an edge as usual, and keep it with a chance that
// depends on where it leads. That needs no table for pairs of edges, and most trials are settled by
// the coin alone. After as many trials as a pass over the list would cost, the step makes that
// pass.
#pragma once

#include "khop/sample/walks.h"
#include "sample/pick.h"

namespace khop {

inline constexpr Offset kCertain = Offset{1} << 62;  // a chance of one

// Something for each distance that a step can lead from the node before: 0, 1 and 2.
struct ByDistance {
  Offset back = 0;
  Offset near = 0;
  Offset far = 0;

  KHOP_HOST_DEVICE Offset of(int distance) const {
    return distance == 0 ? back : distance == 1 ? near : far;
  }
};

// Whether an eligible edge of `node` comes from `source`.
struct ScanForSource {
  KHOP_HOST_DEVICE bool operator()(const DrawRule& rule, Offset node, NodeId source) const {
    const Candidates list = rule.candidates(node, 0);
    const NodeId* sources = rule.relation.indices;
    int found = 0;
    if (rule.is_dense(list)) {  // without a branch, so that it runs on vectors
      for (Offset at = list.first; at < list.last; ++at) found |= sources[at] == source ? 1 : 0;
      return found != 0;
    }
    rule.scan(list, [&](Offset at) { return (found = sources[at] == source ? 1 : 0) == 0; });
    return found != 0;
  }
};

// One step of one walk, from a node with edges.
struct Stride {
  const DrawRule& rule;
  Candidates list;
  Offset eligible;
  Rng rng;
  Offset previous;  // negative if the step has no bias

  static constexpr Offset kLeastTrials = 32;
  enum Coin : std::uint8_t { kStop, kRestart, kDistance, kPoint, kFirstTrial };

  KHOP_HOST_DEVICE static Offset toss(Rng rng, Offset coin) {
    return static_cast<Offset>(rng.bits(coin) >> 2);
  }
  KHOP_HOST_DEVICE Offset coin_of(Offset trial) const { return toss(rng, kFirstTrial + 2 * trial); }
  KHOP_HOST_DEVICE Offset position_of(Offset trial) const {
    const Offset counter = kFirstTrial + 2 * trial + 1;
    if (!rule.weighted && rule.is_dense(list)) return list.first + rng.below(eligible, counter);
    if (rule.weighted) {
      return position_past_gaps(rule, list, rng.below(eligible_weight(rule, list), counter),
                                nullptr, 0);
    }
    Offset position = rng.below(eligible, counter);
    locate_ranks(rule, list, 1, &position);
    return position;
  }

  template <class Links>
  KHOP_HOST_DEVICE Offset position(const ByDistance& keeps, const Links& links) const {
    if (previous < 0) return position_of(0);
    for (Offset trial = 0; trial < kLeastTrials || trial < eligible; ++trial) {
      const Offset at = position_of(trial);
      const Offset coin = coin_of(trial);
      const NodeId source = rule.relation.indices[at];
      bool kept = coin < (source == previous ? keeps.back : keeps.far);
      if (source != previous && kept != (coin < keeps.near)) {
        kept = kept != links(rule, previous, source);
      }
      if (kept) return at;
    }
    return position_by_pass(keeps, links);
  }

  // Draws a distance by its total, and then one of its edges by weight.
  template <class Links>
  KHOP_HOST_DEVICE Offset position_by_pass(const ByDistance& keeps, const Links& links) const {
    const auto weight_at = [&](Offset at) { return rule.weighted ? rule.weight(list, at) : 1; };
    const auto distance_at = [&](Offset at) {
      const NodeId source = rule.relation.indices[at];
      return source == previous ? 0 : links(rule, previous, source) ? 1 : 2;
    };
    ByDistance totals;
    rule.scan(list, [&](Offset at) {
      const int distance = distance_at(at);
      totals.back += distance == 0 ? weight_at(at) : 0;
      totals.near += distance == 1 ? weight_at(at) : 0;
      totals.far += distance == 2 ? weight_at(at) : 0;
      return true;
    });
    // No sum is taken in floating point, where a GPU would fuse it and round in another way.
    const auto mass = [&](int distance) {
      return static_cast<double>(totals.of(distance)) * static_cast<double>(keeps.of(distance));
    };
    double largest = mass(0) > mass(1) ? mass(0) : mass(1);
    largest = largest > mass(2) ? largest : mass(2);
    const auto share = [&](int distance) {
      return static_cast<Offset>(mass(distance) / largest * 0x1p61);
    };
    const Offset drawn = rng.below(share(0) + share(1) + share(2), kDistance);
    const int distance = drawn < share(0) ? 0 : drawn < share(0) + share(1) ? 1 : 2;
    Offset point = rng.below(totals.of(distance), kPoint);
    locate_points(rule, list, 1, &point,
                  [&](Offset at) { return distance_at(at) == distance ? weight_at(at) : 0; });
    return point;
  }
};

// Everything that decides some walks, and where they are written.
struct Walker {
  const DrawRule* rules = nullptr;  // for each step of the metapath
  Offset period = 1;
  const Offset* stops = nullptr;  // chances
  Offset restart = 0;
  ByDistance keeps;  // the chance of keeping a trial
  bool biased = false;
  Rng rng;
  Offset length = 0;
  Offset* nodes = nullptr;
  Offset* edge_ids = nullptr;

  KHOP_HOST_DEVICE Offset* row(Offset walk) const { return nodes + walk * (length + 1); }
  KHOP_HOST_DEVICE const DrawRule& rule_of(Offset step) const {
    return rules[period > 1 ? step % period : 0];
  }
  KHOP_HOST_DEVICE bool restarts(Offset walk, Offset step) const {
    return restart > 0 && Stride::toss(rng.branch(walk).branch(step), Stride::kRestart) < restart;
  }

  // It has no eligible edge if the walk has ended, or ends here.
  KHOP_HOST_DEVICE Stride stride(Offset walk, Offset step) const {
    const DrawRule& rule = rule_of(step);
    const Rng own = rng.branch(walk).branch(step);
    const Offset here = row(walk)[step];
    if (here < 0 || (stops != nullptr && Stride::toss(own, Stride::kStop) < stops[step])) {
      return {rule, {}, 0, own, -1};
    }
    const Candidates list = rule.candidates(here, 0);
    const bool remembers = biased && step > 0 && !restarts(walk, step - 1);
    return {rule, list, rule.count_eligible(list), own, remembers ? row(walk)[step - 1] : -1};
  }

  template <class Links>
  KHOP_HOST_DEVICE void advance(Offset walk, Offset step, const Stride& next,
                                const Links& links) const {
    Offset node = -1;
    Offset id = -1;
    if (next.eligible > 0 && restarts(walk, step)) {
      node = row(walk)[0];
    } else if (next.eligible > 0) {
      const Offset at = next.position(keeps, links);
      node = next.rule.relation.indices[at];
      if (edge_ids != nullptr) id = next.rule.relation.edge_id(at);
    }
    row(walk)[step + 1] = node;
    if (edge_ids != nullptr) edge_ids[walk * length + step] = id;
  }
};

// Checks a request, and holds what its Walker points at.
struct WalkSetup {
  // Gives the device a copy of a host array, if it needs one.
  using Place = std::function<Array<Offset>(const Array<Offset>&)>;

  WalkSetup(const Context& context, const ResidentGraph& graph, const WalkOptions& options,
            const Array<Offset>& starts, const Place& place);

  Walks result;
  Array<DrawRule> rules;  // in host memory
  std::vector<Array<Offset>> placed;
  Walker walker;
};

}  // namespace khop
