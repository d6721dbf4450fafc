#include "sample/cpu/sides.h"

#include <array>
#include <cstring>

#include "sample/pick.h"

namespace khop {
namespace {

constexpr Offset kAhead = 32;
constexpr Offset kPiece = 2048;  // nodes whose draws are merged while they are still in cache
constexpr Offset kRun = 16;      // edges that are copied at once, to spare a loop's uneven end

// A frontier cut in two, each half in order.
struct Sides {
  Sides(const ListMap& map, const Frontier& frontier) : of(frontier.size()) {
    const Offset size = frontier.size();
    for (Frontier& own : nodes) {
      own = {pooled_array<Offset>(size), pooled_array<Offset>(frontier.roots.size()),
             pooled_array<Offset>(size)};
    }
    std::array<Offset, 2> counts = {};
    for (Offset i = 0; i < size; ++i) {
      if (i + kAhead < size) __builtin_prefetch(map.entry_of(frontier.ids[i + kAhead]));
      const Offset node = frontier.ids[i];
      const Offset list = map.moved_list(node);
      const int side = of[i] = list >= 0 ? 1 : 0;
      const Offset at = counts[side]++;
      nodes[side].ids[at] = node;
      nodes[side].lists[at] = list >= 0 ? list : node;
      if (!frontier.roots.empty()) nodes[side].roots[at] = frontier.roots[i];
    }
    for (const int side : {0, 1}) nodes[side] = nodes[side].slice(0, counts[side]);
  }

  std::vector<std::uint8_t> of;
  std::array<Frontier, 2> nodes;
};

// Both may have up to kRun entries touched beyond `count`.
template <class T>
void copy_runs(const T* from, Offset count, T* to) {
  Offset done = 0;
  do {
    std::memcpy(to + done, from + done, kRun * sizeof(T));
    done += kRun;
  } while (done < count);
}

void merge(const Sides& sides, std::array<Draws, 2>& drawn, Draws& draws) {
  const Offset before = draws.sources.size();
  const Offset edges = drawn[0].sources.size() + drawn[1].sources.size();
  reserve(edges + kRun, draws);
  draws.sources.extend(edges + kRun);
  draws.edge_ids.extend(edges + kRun);
  for (Draws& own : drawn) {
    own.sources.extend(kRun);
    own.edge_ids.extend(kRun);
  }
  Offset* ends = draws.offsets.extend(std::ssize(sides.of));
  std::array<Offset, 2> next = {};
  Offset at = before;
  for (const int side : sides.of) {
    const Draws& own = drawn[side];
    const Offset first = own.offsets[next[side]];
    const Offset count = own.offsets[++next[side]] - first;
    copy_runs(&own.sources[first], count, &draws.sources[at]);
    copy_runs(&own.edge_ids[first], count, &draws.edge_ids[at]);
    *ends++ = at += count;
  }
  draws.sources.truncate(at);
  draws.edge_ids.truncate(at);
}

}  // namespace

void draw(const SidedRule& rule, const Frontier& frontier, Draws& draws) {
  if (rule.map.pages == nullptr) {
    draw(rule.base, frontier, draws);
    return;
  }
  if (rule.base.fanout > 0 && rule.base.fanout <= kFewPicks) {
    reserve(frontier.size() * rule.base.fanout + kRun, draws);
  }
  std::array<Draws, 2> drawn;
  for (Offset first = 0; first < frontier.size(); first += kPiece) {
    const Sides sides(rule.map, frontier.slice(first, std::min(frontier.size(), first + kPiece)));
    for (const int side : {0, 1}) {
      drawn[side].clear();
      draw(side == 0 ? rule.base : rule.moved, sides.nodes[side], drawn[side]);
    }
    merge(sides, drawn, draws);
  }
}

void count_eligible(const SidedRule& rule, const Frontier& frontier, const SelfLoops& loops,
                    Offset* counts) {
  if (rule.map.pages == nullptr) {
    count_eligible(rule.base, frontier, loops, counts);
    return;
  }
  const Sides sides(rule.map, frontier);
  std::vector<Offset> both(frontier.size());
  std::array<Offset*, 2> next = {both.data(), both.data() + sides.nodes[0].size()};
  count_eligible(rule.base, sides.nodes[0], {}, next[0]);
  count_eligible(rule.moved, sides.nodes[1], {}, next[1]);
  for (const int side : sides.of) *counts++ = *next[side]++;
}

}  // namespace khop
