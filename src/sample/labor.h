// LABOR-0 (Balin and Catalyurek, 2023) with an exact fan-out. Within a hop, every node ranks a
// source by the same random number and takes its lowest, so nodes agree on the neighbours they
// share.
#pragma once

#include "sample/eligible.h"
#include "sample/heap.h"

namespace khop {

KHOP_HOST_DEVICE inline std::uint64_t labor_key(const DrawRule& rule) { return rule.rng.bits(0); }

// The lowest of exponential draws over weights are distributed as successive draws by weight
// (Efraimidis and Spirakis, 2006). A lone division rounds in the same way on every device.
KHOP_HOST_DEVICE inline double rank_of(const DrawRule& rule, const Candidates& list, Offset at) {
  const auto bits =
      scramble(static_cast<std::uint32_t>(rule.relation.indices[at]), labor_key(rule));
  if (!rule.weighted) return bits;
  return static_cast<double>(exponential(bits)) / static_cast<double>(rule.weight(list, at));
}

// Keeps in `picks` the `count` positions of lowest rank among those offered, which must ascend.
// Of equal ranks, the earlier counts as lower.
struct LowestRanks {
  const DrawRule& rule;
  const Candidates& list;
  Offset count;
  Offset* picks;
  Offset held = 0;
  double highest = 0;  // of the picks, once there are `count`

  KHOP_HOST_DEVICE bool wants(Offset at) const {
    return held < count || rank_of(rule, list, at) < highest;
  }

  KHOP_HOST_DEVICE void offer(Offset at) {
    if (!wants(at)) return;
    const auto less = [&](Offset a, Offset b) {
      const double left = rank_of(rule, list, a);
      const double right = rank_of(rule, list, b);
      return left < right || (left == right && a < b);
    };
    if (held == count) {
      sink(picks, count, 0, at, less);
    } else {
      picks[held++] = at;
      if (held < count) return;
      build_heap(picks, count, less);
    }
    highest = rank_of(rule, list, picks[0]);
  }
};

// Writes the picks in list order.
KHOP_HOST_DEVICE inline void pick_lowest(const DrawRule& rule, const Candidates& list, Offset count,
                                         Offset* picks) {
  LowestRanks lowest{rule, list, count, picks};
  rule.scan(list, [&](Offset at) {
    lowest.offer(at);
    return true;
  });
  sort_offsets(picks, count);
}

}  // namespace khop
