// PinSAGE's neighbours (Ying et al., 2018): the nodes that short walks from a node visit most.
#include <numeric>

#include "base/parallel.h"
#include "khop/base/error.h"
#include "khop/sample/walks.h"

namespace khop {
namespace {

constexpr Offset kStartsPerTask = 256;

struct Visit {
  Offset node;
  Offset start;
  Offset count;
};

// Appends the most visited nodes of one start's walks. `seen` is scratch.
void rank_visits(const Offset* walks, const VisitOptions& options, std::vector<Offset>& seen,
                 std::vector<Visit>& out) {
  const Offset start = walks[0];
  seen.clear();
  for (Offset walk = 0; walk < options.walks; ++walk, walks += options.length + 1) {
    for (Offset step = options.period; step <= options.length; step += options.period) {
      if (walks[step] >= 0 && (options.of_start || walks[step] != start))
        seen.push_back(walks[step]);
    }
  }
  std::ranges::sort(seen);
  const Offset before = std::ssize(out);
  for (const Offset node : seen) {
    if (std::ssize(out) == before || out.back().node != node) out.push_back({node, start, 0});
    ++out.back().count;
  }
  std::ranges::sort(out.begin() + before, out.end(), {},
                    [](const Visit& visit) { return std::pair(-visit.count, visit.node); });
  out.resize(before + std::min(std::ssize(out) - before, options.most));
}

}  // namespace

Visits most_visited(const Context& context, const Array<Offset>& walks,
                    const VisitOptions& options) {
  require(options.length >= 0 && options.walks > 0 && options.period > 0 && options.most >= 0,
          "visits are counted over one walk or more, at a positive period");
  const Offset each = checked_bytes(options.walks, options.length + 1);
  require(walks.size() % each == 0, "every start must have ", options.walks, " whole walks");
  const Offset starts = walks.size() / each;
  std::vector<std::vector<Visit>> pieces(ceil_div(starts, kStartsPerTask));
  parallel_for(context, starts, kStartsPerTask, [&](Offset first, Offset last) {
    std::vector<Offset> seen;
    for (Offset i = first; i < last; ++i) {
      rank_visits(&walks[i * each], options, seen, pieces[first / kStartsPerTask]);
    }
  });
  Offset size = 0;
  for (const auto& piece : pieces) size += std::ssize(piece);
  Visits out{context.allocate<Offset>(2 * size), context.allocate<Offset>(size)};
  Offset at = 0;
  for (const auto& piece : pieces) {
    for (const Visit& visit : piece) {
      out.pairs[at] = visit.node;
      out.pairs[size + at] = visit.start;
      out.counts[at++] = visit.count;
    }
  }
  return out;
}

}  // namespace khop
