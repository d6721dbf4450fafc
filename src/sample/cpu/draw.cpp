// One hop on the CPU. Nearly every read here misses the cache, so the work is cut into phases,
// each a loop that knows its addresses well ahead: find the lists, pick, read the neighbours.
#include "sample/cpu/draw.h"

#include <array>
#include <numeric>

#include "base/cpu/kernels.h"
#include "khop/base/error.h"
#include "sample/pick.h"

namespace khop {
namespace {

constexpr Offset kGroup = 64;  // lists whose searches overlap
constexpr Offset kAhead = 48;
constexpr Offset kListsAhead = 16;
constexpr Offset kListsInCache = 256;
constexpr Offset kManyNodes = Offset{1} << 19;
constexpr Offset kEdgeBytes = 28;  // an id, a source while it is relabelled, and both ends

using Group = std::array<Candidates, kGroup>;
using Searches = std::array<Bisection, kGroup>;

// Runs `count` searches in step. Each probe is fetched from `table` while the others take theirs.
template <class T, class IsBefore>
void bisect_together(Searches& searches, Offset count, const T* table, const IsBefore& is_before) {
  std::array<int, kGroup> active;
  int size = 0;
  for (int i = 0; i < count; ++i) {
    __builtin_prefetch(table + searches[i].probe());
    active[size] = i;
    size += searches[i].done() ? 0 : 1;
  }
  while (size > 0) {
    const int before = std::exchange(size, 0);
    for (int turn = 0; turn < before; ++turn) {
      const int i = active[turn];
      Bisection search = searches[i];
      search.step(is_before(i, search.probe()));
      __builtin_prefetch(table + search.probe());
      searches[i] = search;
      active[size] = i;
      size += search.done() ? 0 : 1;
    }
  }
}

// Bisects all lists by time, and stores where each search ends in `bound`.
template <class IsBefore>
void narrow(const DrawRule& rule, Group& lists, Offset count, Offset Candidates::*bound,
            const IsBefore& is_before) {
  Searches searches;
  for (Offset i = 0; i < count; ++i) searches[i] = {lists[i].first, lists[i].last - lists[i].first};
  const auto test = [&](Offset i, Offset at) { return is_before(lists[i], at); };
  if (rule.relation.times != nullptr) {
    bisect_together(searches, count, rule.relation.times, test);
  } else {
    bisect_together(searches, count, rule.relation.indices, test);
  }
  for (Offset i = 0; i < count; ++i) lists[i].*bound = searches[i].first;
}

// Calls visit(first, count, lists) with rule.candidates of each group of frontier nodes.
template <class Visit>
void for_each_group(const DrawRule& rule, const Frontier& frontier, const Visit& visit) {
  Group lists;
  const Offset* numbers = frontier.list_numbers();
  for (Offset first = 0; first < frontier.size(); first += kGroup) {
    const Offset count = std::min(kGroup, frontier.size() - first);
    for (Offset i = 0; i < count; ++i) {
      if (first + i + kGroup < frontier.size()) {
        __builtin_prefetch(rule.relation.indptr + numbers[first + i + kGroup]);
      }
      lists[i] = rule.whole_list(numbers[first + i], frontier.root(first + i));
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

// A list that waits for pick_by_weight.
struct WeightedList {
  Candidates list;
  Rng rng;
  Offset first_pick;
};

// pick_by_weight on several lists at once, one draw after another.
void pick_together(const DrawRule& shared, std::span<const WeightedList> lists, Offset* picks) {
  const DrawRule rule = shared;  // a copy, which no store can be taken to change
  const Offset count = std::ssize(lists);
  std::array<WeightedDraws, kGroup> draws;
  Searches searches;
  for (Offset i = 0; i < count; ++i) draws[i] = {rule, lists[i].list};
  for (Offset draw = 0; count > 0 && draw < rule.fanout; ++draw) {
    for (Offset i = 0; i < count; ++i) {
      const auto& [list, rng, first_pick] = lists[i];
      searches[i] = draws[i].begin(rule, list, rng, draw, picks + first_pick);
    }
    bisect_together(searches, count, rule.relation.cumulative_weights,
                    [&](Offset i, Offset at) { return draws[i].is_before(rule, at); });
    for (Offset i = 0; i < count; ++i) {
      draws[i].end(rule, lists[i].list, draw, searches[i].first, picks + lists[i].first_pick);
    }
  }
}

// pick_lowest with vectors, for the lists that are plain ranges. It reads them whole, so it lists
// their lines first, and each line that it reads then asks for one that comes later.
class LowestPicker {
 public:
  explicit LowestPicker(Offset lists) {
    lists_.reserve(lists);
    lines_.extend(kIdsPerLine * lists);
    lines_.truncate(0);
  }

  void add(const Candidates& list, Offset first_pick) {
    constexpr Offset kRun = 16;  // written at once, since a loop's uneven end is mispredicted
    const Offset before = lines_.size();
    const Offset count = ceil_div(list.last - list.first, kIdsPerLine) + 1;
    lists_.push_back({list, first_pick, before});
    Offset* lines = lines_.extend(count + kRun);
    for (Offset run = 0; run < count; run += kRun) {
      for (Offset i = run; i < run + kRun; ++i) lines[i] = list.first + i * kIdsPerLine;
    }
    lines[count - 1] = list.last - 1;
    lines_.truncate(before + count);
  }

  static bool takes(const DrawRule& rule, const Candidates& list, Offset eligible) {
    return rule.labor && !takes_all(rule, eligible) && !rule.weighted && !rule.is_filtered(list) &&
           list.last + kIdsPerLine <= rule.relation.num_edges;
  }

  void pick_all(const DrawRule& rule, Offset* picks) {
    if (lists_.empty()) return;
    std::fill_n(lines_.extend(kLinesAhead), kLinesAhead, 0);
    for (Offset i = 0; i < kLinesAhead; ++i) __builtin_prefetch(rule.relation.indices + lines_[i]);
    const auto lowest_ranks = kernels().lowest_ranks;
    for (const auto& [list, first_pick, first_line] : lists_) {
      const IdList ids{rule.relation.indices, list.first, list.last - list.first,
                       &lines_[first_line + kLinesAhead]};
      if (lowest_ranks(ids, labor_key(rule), rule.fanout, picks + first_pick)) continue;
      pick_lowest(rule, list, rule.fanout, picks + first_pick);
    }
  }

 private:
  static constexpr Offset kLinesAhead = 32;
  struct Waiting {
    Candidates list;
    Offset first_pick;
    Offset first_line;
  };
  std::vector<Waiting> lists_;
  Growing<Offset> lines_;  // a position in each
};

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

// Leaves the positions of the drawn edges in `edge_ids`.
void pick_positions(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  Offset* ends = draws.offsets.extend(frontier.size());
  Growing<Offset> scratch;
  std::vector<WeightedList> waiting;
  LowestPicker lowest(rule.labor ? frontier.size() : 0);
  for_each_group(rule, frontier, [&](Offset first, Offset count, const Group& lists) {
    for (Offset i = 0; i < count; ++i) {
      const Offset eligible = rule.count_eligible(lists[i]);
      const Offset drawn = rule.count_drawn(eligible);
      const Rng rng = node_rng(rule, frontier.ids[first + i], frontier.root(first + i));
      Offset* picks = draws.edge_ids.extend(drawn);
      ends[first + i] = draws.edge_ids.size();
      if (LowestPicker::takes(rule, lists[i], eligible)) {
        lowest.add(lists[i], ends[first + i] - drawn);
        continue;
      }
      if (searches_weights(rule, lists[i], eligible)) {
        __builtin_prefetch(rule.relation.cumulative_weights + lists[i].last - 1);
        waiting.push_back({lists[i], rng, ends[first + i] - drawn});
        continue;
      }
      scratch.truncate(0);
      pick(rule, lists[i], eligible, rng, picks, scratch.extend(drawn * scratch_per_pick(rule)));
    }
    if (rule.weighted) pick_together(rule, waiting, draws.edge_ids.data());
    waiting.clear();
  });
  lowest.pick_all(rule, draws.edge_ids.data());
}

// Whether pick_plain_positions draws what pick_positions would. Every field is named here so that a
// new one stops the build, until someone has decided whether the plain loop may ignore it.
bool is_plain(const DrawRule& rule) {
  // `inclusive`, `window` and `root_times` count only when timed, and `excluded` has its size.
  const auto& [relation, rng, fanout, replace, weighted, latest, timed, inclusive, labor, window,
               root_times, excluded, num_excluded] = rule;
  return fanout > 0 && fanout <= kFewPicks && !replace && !weighted && !latest && !timed &&
         !labor && num_excluded == 0;
}

// The draws of pick_positions for the commonest rule, without the questions that it asks of each
// list, which cost a tenth of a sample's time.
void pick_plain_positions(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  const Offset* indptr = rule.relation.indptr;
  const Offset* numbers = frontier.list_numbers();
  const Offset size = frontier.size();
  Offset* ends = draws.offsets.extend(size);
  for (Offset i = 0; i < size; ++i) {
    if (i + kListsAhead < size) __builtin_prefetch(indptr + numbers[i + kListsAhead]);
    const Offset node = frontier.ids[i];
    const Offset first = indptr[numbers[i]];
    const Offset degree = indptr[numbers[i] + 1] - first;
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

void draw_reserved(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  const Offset before = draws.edge_ids.size();
  (is_plain(rule) ? pick_plain_positions : pick_positions)(rule, frontier, draws);
  const Offset count = draws.edge_ids.size() - before;
  Offset* positions = draws.edge_ids.data() + before;
  read_at(rule.relation.indices, positions, count, draws.sources.extend(count));
  if (rule.relation.edge_ids != nullptr) {
    read_at(rule.relation.edge_ids, positions, count, positions);
  }
}

}  // namespace

void reserve(Offset edges, Draws& draws) {
  const Offset size = draws.edge_ids.size();
  if (size + edges > kManyNodes && size + edges > memory_limit() / kEdgeBytes) {
    fail<MemoryError>("the sample would have ", size + edges, " edges of ", kEdgeBytes,
                      " bytes, but the process may have ", memory_limit(),
                      " bytes; use fewer seeds or smaller fan-outs");
  }
  draws.edge_ids.extend(edges);
  draws.edge_ids.truncate(size);
  draws.sources.extend(edges);
  draws.sources.truncate(size);
}

void draw(const DrawRule& rule, const Frontier& frontier, Draws& draws) {
  const Offset size = frontier.size();
  if (rule.fanout == 0) {
    std::fill_n(draws.offsets.extend(size), size, draws.edge_ids.size());
    return;
  }
  reserve(edges_to_come(rule, frontier), draws);
  // LABOR has read whole lists to pick, so it takes their sources while they are still in cache.
  const Offset piece = rule.labor ? kListsInCache : size;
  for (Offset first = 0; first < size; first += piece) {
    draw_reserved(rule, frontier.slice(first, std::min(size, first + piece)), draws);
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
