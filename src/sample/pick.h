// How one node draws from its eligible edges. Every back end runs these functions.
#pragma once

#include "sample/labor.h"

namespace khop {

// Up to this many picks, comparing with each earlier one beats a hash set.
inline constexpr Offset kFewPicks = 32;

// How many Offsets of scratch `pick` needs for each edge that it draws.
KHOP_HOST_DEVICE inline Offset scratch_per_pick(const DrawRule& rule) {
  return rule.fanout > kFewPicks ? 2 : 0;
}

// Draws `count` distinct positions of [base, base + size), every subset equally likely (Floyd's
// algorithm). The cost does not depend on the size, so a hub is as cheap as any other node.
KHOP_HOST_DEVICE inline void pick_few(Rng rng, Offset base, Offset size, Offset count,
                                      Offset* picks) {
  const Offset spare = size - count;
  for (Offset i = 0; i < count; ++i) {
    const Offset drawn = base + rng.below(spare + i + 1, i);
    bool taken = false;
    for (Offset j = 0; j < i; ++j) taken |= picks[j] == drawn;
    picks[i] = taken ? base + spare + i : drawn;
  }
}

// The same for any count, with a hash set in `scratch` for more than a few.
KHOP_HOST_DEVICE inline void pick_subset(Rng rng, Offset base, Offset size, Offset count,
                                         Offset* picks, Offset* scratch) {
  if (count <= kFewPicks) return pick_few(rng, base, size, count, picks);
  const Offset spare = size - count;
  const Offset slots = 2 * count;
  for (Offset slot = 0; slot < slots; ++slot) scratch[slot] = -1;
  const auto insert = [&](Offset value) {
    Offset slot = scale_to(mix(value), slots);
    while (scratch[slot] >= 0 && scratch[slot] != value) slot = slot + 1 < slots ? slot + 1 : 0;
    const bool fresh = scratch[slot] < 0;
    scratch[slot] = value;
    return fresh;
  };
  for (Offset i = 0; i < count; ++i) {
    picks[i] = base + rng.below(spare + i + 1, i);
    if (!insert(picks[i])) insert(picks[i] = base + spare + i);
  }
}

// Adds a value to `count` sorted ones.
KHOP_HOST_DEVICE inline void insert_sorted(Offset* values, Offset count, Offset value) {
  for (; count > 0 && values[count - 1] > value; --count) values[count] = values[count - 1];
  values[count] = value;
}

// The position whose share of the list's running weight holds `point`, from `first` on.
KHOP_HOST_DEVICE inline Offset position_at_weight(const DrawRule& rule, Offset first, Offset last,
                                                  Offset point) {
  return bisect(first, last,
                [&](Offset at) { return rule.relation.cumulative_weights[at] <= point; });
}

// Successive draws in proportion to weight, each a binary search. Without replacement the picks
// are kept sorted, and a draw steps over their shares of the running weight: none is rejected.
// A draw is in steps, so that a CPU can run many lists' searches together.
struct WeightedDraws {
  Offset start = 0;
  Offset remaining = 0;
  Offset point = 0;  // of the running weight, which the current search looks for

  WeightedDraws() = default;
  KHOP_HOST_DEVICE WeightedDraws(const DrawRule& rule, const Candidates& list)
      : start(rule.weight_before(list, list.first)),
        remaining(rule.weight_before(list, list.last) - start) {}

  // The search for draw i.
  KHOP_HOST_DEVICE Bisection begin(const DrawRule& rule, const Candidates& list, Rng rng, Offset i,
                                   const Offset* picks) {
    point = start + rng.below(remaining, i);
    if (rule.replace) return {list.first, list.last - list.first};
    Offset slot = 0;
    for (Offset j = 0; j < i; ++j) {  // all of them, since a branch that left early would be missed
      const Offset before = rule.weight_before(list, picks[j]);
      const Offset passes = point >= before ? 1 : 0;
      point += -passes & (rule.relation.cumulative_weights[picks[j]] - before);
      slot += passes;
    }
    const Offset first = slot > 0 ? picks[slot - 1] + 1 : list.first;
    return {first, (slot < i ? picks[slot] : list.last) - first};
  }

  KHOP_HOST_DEVICE bool is_before(const DrawRule& rule, Offset position) const {
    return rule.relation.cumulative_weights[position] <= point;
  }

  KHOP_HOST_DEVICE void end(const DrawRule& rule, const Candidates& list, Offset i, Offset drawn,
                            Offset* picks) {
    if (!rule.replace) remaining -= rule.weight(list, drawn);
    for (Offset j = 0; j < i && !rule.replace; ++j) {
      const Offset held = picks[j];
      picks[j] = held < drawn ? held : drawn;
      drawn = held < drawn ? drawn : held;
    }
    picks[i] = drawn;
  }
};

KHOP_HOST_DEVICE inline void pick_by_weight(const DrawRule& rule, const Candidates& list, Rng rng,
                                            Offset count, Offset* picks) {
  WeightedDraws draws(rule, list);
  for (Offset i = 0; i < count; ++i) {
    Bisection search = draws.begin(rule, list, rng, i, picks);
    while (!search.done()) search.step(draws.is_before(rule, search.probe()));
    draws.end(rule, list, i, search.first, picks);
  }
}

// Turns sorted points into positions, where each eligible edge covers `length(position)` points.
template <class Length>
KHOP_HOST_DEVICE void locate_points(const DrawRule& rule, const Candidates& list, Offset count,
                                    Offset* picks, const Length& length) {
  Offset covered = 0;
  Offset i = 0;
  rule.scan(list, [&](Offset at) {
    covered += length(at);
    while (i < count && picks[i] < covered) picks[i++] = at;
    return i < count;
  });
}

// The weight of a list's eligible edges.
KHOP_HOST_DEVICE inline Offset eligible_weight(const DrawRule& rule, const Candidates& list) {
  Offset total = 0;
  if (rule.checks_source_time()) {
    rule.scan(list, [&](Offset at) {
      total += rule.weight(list, at);
      return true;
    });
    return total;
  }
  for (Offset hole = list.first_hole; hole < list.last_hole; ++hole) {
    total -= rule.weight(list, rule.excluded[hole]);
  }
  return total + rule.weight_before(list, list.last) - rule.weight_before(list, list.first);
}

// The position that holds `point` of the eligible weight, less that of the sorted `taken` ones.
KHOP_HOST_DEVICE inline Offset position_past_gaps(const DrawRule& rule, const Candidates& list,
                                                  Offset point, const Offset* taken, Offset count) {
  Offset slot = 0;
  if (rule.checks_source_time()) {
    locate_points(rule, list, 1, &point, [&](Offset at) {
      const bool is_taken = slot < count && taken[slot] == at;
      slot += is_taken ? 1 : 0;
      return is_taken ? 0 : rule.weight(list, at);
    });
    return point;
  }
  point += rule.weight_before(list, list.first);
  for (Offset hole = list.first_hole; hole < list.last_hole || slot < count;) {
    const bool is_hole =
        slot == count || (hole < list.last_hole && rule.excluded[hole] < taken[slot]);
    const Offset gap = is_hole ? rule.excluded[hole++] : taken[slot++];
    if (point < rule.weight_before(list, gap)) break;
    point += rule.weight(list, gap);
  }
  return position_at_weight(rule, list.first, list.last, point);
}

// The draws of pick_by_weight, in a list with gaps.
KHOP_HOST_DEVICE inline void pick_by_weight_filtered(const DrawRule& rule, const Candidates& list,
                                                     Rng rng, Offset count, Offset* picks) {
  Offset remaining = eligible_weight(rule, list);
  if (rule.replace) {
    for (Offset i = 0; i < count; ++i) picks[i] = rng.below(remaining, i);
    sort_offsets(picks, count);
    if (rule.checks_source_time()) {
      locate_points(rule, list, count, picks, [&](Offset at) { return rule.weight(list, at); });
      return;
    }
    for (Offset i = 0; i < count; ++i)
      picks[i] = position_past_gaps(rule, list, picks[i], picks, 0);
    return;
  }
  for (Offset i = 0; i < count; ++i) {
    const Offset drawn = position_past_gaps(rule, list, rng.below(remaining, i), picks, i);
    insert_sorted(picks, i, drawn);
    remaining -= rule.weight(list, drawn);
  }
}

// Turns sorted ranks among the eligible edges into positions.
KHOP_HOST_DEVICE inline void locate_ranks(const DrawRule& rule, const Candidates& list,
                                          Offset count, Offset* picks) {
  if (rule.weighted || rule.checks_source_time()) {
    locate_points(rule, list, count, picks, [](Offset) { return Offset{1}; });
    return;
  }
  for (Offset i = 0, hole = list.first_hole; i < count; ++i) {
    picks[i] += list.first + hole - list.first_hole;
    for (; hole < list.last_hole && rule.excluded[hole] <= picks[i]; ++hole) ++picks[i];
  }
}

// A node's random stream. `root` is 0 unless the sample is disjoint.
KHOP_HOST_DEVICE inline Rng node_rng(const DrawRule& rule, Offset node, Offset root) {
  return rule.rng.branch((static_cast<std::uint64_t>(root) << 32) |
                         static_cast<std::uint64_t>(node));
}

KHOP_HOST_DEVICE inline bool takes_all(const DrawRule& rule, Offset eligible) {
  return rule.fanout < 0 || (!rule.replace && rule.fanout >= eligible);
}

// Whether `pick` takes the last positions of the range in order, which needs no work per node.
KHOP_HOST_DEVICE inline bool takes_tail(const DrawRule& rule, const Candidates& list,
                                        Offset eligible) {
  return rule.is_dense(list) && (rule.latest || takes_all(rule, eligible));
}

// Whether `pick` runs pick_by_weight.
KHOP_HOST_DEVICE inline bool searches_weights(const DrawRule& rule, const Candidates& list,
                                              Offset eligible) {
  return rule.weighted && !rule.labor && eligible > 0 && !rule.is_filtered(list) &&
         !takes_all(rule, eligible);
}

// Writes `count` of the ranks `base` to `base + eligible - 1`, as an unweighted rule takes them.
KHOP_HOST_DEVICE inline void pick_ranks(const DrawRule& rule, Offset base, Offset eligible,
                                        Offset count, Rng rng, Offset* picks, Offset* scratch) {
  if (takes_all(rule, eligible) || rule.latest) {
    for (Offset i = 0; i < count; ++i) picks[i] = base + eligible - count + i;
  } else if (rule.replace) {
    for (Offset i = 0; i < count; ++i) picks[i] = base + rng.below(eligible, i);
  } else {
    pick_subset(rng, base, eligible, count, picks, scratch);
  }
}

// Writes the positions of rule.count_drawn(eligible) edges to `picks`.
KHOP_HOST_DEVICE inline void pick(const DrawRule& rule, const Candidates& list, Offset eligible,
                                  Rng rng, Offset* picks, Offset* scratch) {
  const Offset count = rule.count_drawn(eligible);
  if (count == 0) return;
  const bool all = takes_all(rule, eligible);
  if (rule.labor && !all) return pick_lowest(rule, list, count, picks);
  if (searches_weights(rule, list, eligible)) return pick_by_weight(rule, list, rng, count, picks);
  if (rule.weighted && !all) return pick_by_weight_filtered(rule, list, rng, count, picks);

  const bool dense = rule.is_dense(list);
  if (!dense && !rule.is_filtered(list)) {  // jump from one positive weight to the next
    for (Offset i = 0, at = list.first; i < count; ++i, ++at) {
      picks[i] = at = position_at_weight(rule, at, list.last, rule.weight_before(list, at));
    }
    return;
  }
  // Ranks among the eligible edges, which in a dense list are positions but for the base.
  pick_ranks(rule, dense ? list.first : 0, eligible, count, rng, picks, scratch);
  if (dense) return;
  sort_offsets(picks, count);
  locate_ranks(rule, list, count, picks);
}

}  // namespace khop
