// Walks on the CPU. Each step of one walk waits for memory, so a group of them moves together: a
// walk asks for what its next step will read, and takes that step a few turns later.
#include <array>

#include "base/parallel.h"
#include "sample/walk.h"

namespace khop {
namespace {

constexpr Offset kGroup = 64;
constexpr Offset kTurnsAhead = 8;
constexpr Offset kTrialsAhead = 8;
constexpr Offset kPerLine = 16;
constexpr Offset kLinesAhead = 24;

// As ScanForSource, but a hub is searched through its index.
struct FindSource {
  const Graph& graph;
  int relation;

  bool operator()(const DrawRule& rule, Offset node, NodeId source) const {
    const Candidates list = rule.candidates(node, 0);
    if (list.last - list.first < Graph::kHubDegree) return ScanForSource{}(rule, node, source);
    const auto source_at = [&](Offset at) { return rule.relation.indices[at]; };
    const auto positions = graph.positions_by_source(relation, node);
    const Offset* holes = rule.excluded;
    for (auto at = std::ranges::lower_bound(positions, source, {}, source_at);
         at != positions.end() && source_at(*at) == source; ++at) {
      const bool is_hole = std::binary_search(holes + list.first_hole, holes + list.last_hole, *at);
      if (!is_hole && rule.admits(list, *at)) return true;
    }
    return false;
  }
};

void fetch_step(const Walker& walker, const Stride& next) {
  const RelationView& relation = next.rule.relation;
  if (next.eligible == 0) return;
  if (next.rule.weighted) {
    __builtin_prefetch(relation.cumulative_weights + next.list.last - 1);
    __builtin_prefetch(relation.cumulative_weights + (next.list.first + next.list.last) / 2);
    return;
  }
  const auto [surely, perhaps] = std::minmax(walker.keeps.near, walker.keeps.far);
  bool searches = false;
  for (Offset trial = 0; trial < kTrialsAhead; ++trial) {
    __builtin_prefetch(relation.indices + next.position_of(trial));
    const Offset coin = next.coin_of(trial);
    if (next.previous < 0 || coin < surely) break;
    searches |= coin < perhaps;
  }
  if (!searches) return;
  const Offset first = relation.indptr[next.previous];
  const Offset last = std::min(relation.indptr[next.previous + 1], first + kLinesAhead * kPerLine);
  for (Offset at = first; at < last; at += kPerLine)
    __builtin_prefetch(relation.indices + at, 0, 2);
}

// Flattened, so that what a plain list need not ask is settled outside the trials.
[[gnu::flatten]] void walk_group(const Walker& shared, const FindSource& links, Offset first,
                                 Offset last) {
  const Walker walker = shared;  // a copy, which no store can be taken to change
  std::array<std::optional<Stride>, kTurnsAhead> waiting;
  for (Offset step = 0; step < walker.length; ++step) {
    const Offset* next_lists = walker.rule_of(step + 1).relation.indptr;
    for (Offset turn = first; turn < last + kTurnsAhead; ++turn) {
      std::optional<Stride>& stride = waiting[turn % kTurnsAhead];
      if (stride) {
        const Offset walk = turn - kTurnsAhead;
        walker.advance(walk, step, *stride, links);
        const Offset reached = walker.row(walk)[step + 1];
        if (reached >= 0 && step + 1 < walker.length) __builtin_prefetch(next_lists + reached);
        stride.reset();
      }
      if (turn < last) fetch_step(walker, stride.emplace(walker.stride(turn, step)));
    }
  }
}

}  // namespace

Walks random_walks(const Context& context, const Graph& graph, const WalkOptions& options,
                   const Array<Offset>& starts) {
  const WalkSetup setup(context, {graph, graph.types(), graph.relations()}, options, starts,
                        std::identity());
  const FindSource links{graph, options.metapath[0]};
  parallel_for(context, starts.size(), kGroup, [&](Offset first, Offset last) {
    for (Offset walk = first; walk < last; ++walk) setup.walker.row(walk)[0] = starts[walk];
    walk_group(setup.walker, links, first, last);
  });
  return setup.result;
}

}  // namespace khop
