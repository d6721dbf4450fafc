// One hop on the CPU. Nearly every read here misses the cache, so the work is cut into phases,
// each a loop that knows its addresses well ahead: find the lists, pick, read the neighbours.
#include "sample/cpu/draw.h"

#include <array>
#include <numeric>

#include "khop/base/error.h"
#include "sample/pick.h"

namespace khop {
namespace {

constexpr Offset kGroup = 64;  // lists whose searches overlap
constexpr Offset kAhead = 48;
constexpr Offset kListsAhead = 16;
constexpr Offset kWeightsAhead = 4;
constexpr Offset kManyNodes = Offset{1} << 19;
constexpr Offset kEdgeBytes = 28;  // an id, a source while it is relabelled, and both ends

using Group = std::array<Candidates, kGroup>;

// Bisects all lists in step, and stores where each search ends in `bound`.
template <class IsBefore>
void narrow(const DrawRule& rule, Group& lists, Offset count, Offset Candidates::*bound,
            const IsBefore& is_before) {
  const RelationView& view = rule.relation;
  std::array<Bisection, kGroup> searches;
  const auto prefetch = [&](const Bisection& search) {
    if (view.times != nullptr) {
      __builtin_prefetch(view.times + search.probe());
    } else {
      __builtin_prefetch(view.indices + search.probe());
    }
  };
  for (Offset i = 0; i < count; ++i) {
    prefetch(searches[i] = {lists[i].first, lists[i].last - lists[i].first});
  }
  for (bool active = true; active;) {
    active = false;
    for (Offset i = 0; i < count; ++i) {
      if (searches[i].done()) continue;
      searches[i].step(is_before(lists[i], searches[i].probe()));
      prefetch(searches[i]);
      active = true;
    }
  }
  for (Offset i = 0; i < count; ++i) lists[i].*bound = searches[i].first;
}

// Calls visit(first, count, lists) with rule.candidates of each group of frontier nodes.
template <class Visit>
void for_each_group(const DrawRule& rule, const Frontier& frontier, const Visit& visit) {
  Group lists;
  for (Offset first = 0; first < frontier.size(); first += kGroup) {
    const Offset count = std::min(kGroup, frontier.size() - first);
    for (Offset i = 0; i < count; ++i) {
      if (first + i + kGroup < frontier.size()) {
        __builtin_prefetch(rule.relation.indptr + frontier.ids[first + i + kGroup]);
      }
      lists[i] = rule.whole_list(frontier.ids[first + i], frontier.root(first + i));
    }
    if (rule.timed) {
      narrow(rule, lists, count, &Candidates::last,
             [&](const Candidates& list, Offset at) { return rule.is_not_late(list, at); });
    }
    if (rule.timed && rule.window >= 0) {
      narrow(rule, lists, count, &Candidates::first,
             [&](const Candidates& list, Offset at) { return rule.is_early(list, at); });
    }
    if (rule.num_excluded > 0) {
      for (Offset i = 0; i < count; ++i) rule.find_holes(lists[i]);
    }
    visit(first, count, lists);
  }
}

// Fetches a short list's running weights whole, and what the first steps of a search in a long
// one will probe.
void prefetch_weights(const DrawRule& rule, const Candidates& list) {
  const Offset step = std::max<Offset>(8, (list.last - list.first) / 16);
  for (Offset at = list.last - 1; at >= list.first; at -= step) {
    __builtin_prefetch(rule.relation.cumulative_weights + at);
  }
}

// How many edges the frontier draws, or a bound that is near it and cheap.
Offset edges_to_come(const DrawRule& rule, const Frontier& frontier) {
  if (rule.fanout > 0 && rule.fanout <= kFewPicks && frontier.size() <= kManyNodes) {
    return frontier.size() * rule.fanout;
  }
  Offset total = 0;
  for_each_group(rule, frontier, [&](Offset, Offset count, const Group& lists) {
    for (Offset i = 0; i < count; ++i) total += rule.count_drawn(rule.count_eligible(lists[i]));
  });
  return total;
}

// Refuses a hop that cannot fit before any of it is drawn.
void reserve(Offset edges, Draws& draws) {
  const Offset size = draws.edge_ids.size();
  if (edges > kManyNodes && size + edges > memory_limit() / kEdgeBytes) {
    fail<MemoryError>("the sample would have ", size + edges, " edges of ", kEdgeBytes,
                      " bytes, but the process may have ", memory_limit(),
                      " bytes; use fewer seeds or smaller fan-outs");
  }
  draws.edge_ids.extend(edges);
  draws.edge_ids.truncate(size);
}

// Leaves the positions of the drawn edges in `edge_ids`.
void pick_positions(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  Offset* ends = draws.offsets.extend(frontier.size());
  Growing<Offset> scratch;
  for_each_group(rule, frontier, [&](Offset first, Offset count, const Group& lists) {
    for (Offset i = 0; i < count; ++i) {
      if (rule.weighted && i + kWeightsAhead < count) {
        prefetch_weights(rule, lists[i + kWeightsAhead]);
      }
      const Offset eligible = rule.count_eligible(lists[i]);
      const Offset drawn = rule.count_drawn(eligible);
      scratch.truncate(0);
      pick(rule, lists[i], eligible,
           node_rng(rule, frontier.ids[first + i], frontier.root(first + i)),
           draws.edge_ids.extend(drawn), scratch.extend(drawn * scratch_per_pick(rule)));
      ends[first + i] = draws.edge_ids.size();
    }
  });
}

// Whether pick_plain_positions draws what pick_positions would. Every field is named here so that a
// new one stops the build, until someone has decided whether the plain loop may ignore it.
bool is_plain(const DrawRule& rule) {
  // `inclusive`, `window` and `root_times` count only when timed, and `excluded` has its size.
  const auto& [relation, rng, fanout, replace, weighted, latest, timed, inclusive, window,
               root_times, excluded, num_excluded] = rule;
  return fanout > 0 && fanout <= kFewPicks && !replace && !weighted && !latest && !timed &&
         num_excluded == 0;
}

// The draws of pick_positions for the commonest rule, without the questions that it asks of each
// list, which cost a tenth of a sample's time.
void pick_plain_positions(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  const Offset* indptr = rule.relation.indptr;
  const Offset size = frontier.size();
  Offset* ends = draws.offsets.extend(size);
  for (Offset i = 0; i < size; ++i) {
    if (i + kListsAhead < size) __builtin_prefetch(indptr + frontier.ids[i + kListsAhead]);
    const Offset node = frontier.ids[i];
    const Offset first = indptr[node];
    const Offset degree = indptr[node + 1] - first;
    const Offset count = std::min(degree, rule.fanout);
    Offset* picks = draws.edge_ids.extend(count);
    if (count == degree) {
      std::iota(picks, picks + count, first);
    } else {
      pick_few(node_rng(rule, node, frontier.root(i)), first, degree, count, picks);
    }
    ends[i] = draws.edge_ids.size();
  }
}

template <class From, class To>
void read_at(const From* table, const Offset* positions, Offset count, To* out) {
  for (Offset i = 0; i < count; ++i) {
    if (i + kAhead < count) __builtin_prefetch(table + positions[i + kAhead], 0, 0);
    out[i] = table[positions[i]];
  }
}

}  // namespace

void draw(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  const Offset before = draws.edge_ids.size();
  if (rule.fanout == 0) {
    std::fill_n(draws.offsets.extend(frontier.size()), frontier.size(), before);
    return;
  }
  reserve(edges_to_come(rule, frontier), draws);
  (is_plain(rule) ? pick_plain_positions : pick_positions)(rule, frontier, draws);
  const Offset count = draws.edge_ids.size() - before;
  Offset* positions = draws.edge_ids.data() + before;
  read_at(rule.relation.indices, positions, count, draws.sources.extend(count));
  if (rule.relation.edge_ids != nullptr) {
    read_at(rule.relation.edge_ids, positions, count, positions);
  }
}

void count_eligible(const DrawRule& rule, const Frontier& frontier, const SelfLoops& loops,
                    Offset* counts) {
  const LoopsView view = view_of(loops);
  for_each_group(rule, frontier, [&](Offset first, Offset count, const Group& lists) {
    for (Offset i = 0; i < count; ++i) {
      counts[first + i] =
          rule.count_eligible(lists[i]) - rule.count_loops(lists[i], frontier.ids[first + i], view);
    }
  });
}

}  // namespace khop
