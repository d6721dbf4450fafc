// One hop without relabelling, for a partition's owner: count, pick, and read the edges.
#include "base/cuda/launch.h"
#include "sample/cuda/lists.h"
#include "sample/pick.h"

namespace khop::cuda {

void draw_to_host(const Context& context, DrawRule rule, const Array<Time>& times,
                  const Array<Offset>& excluded, const Frontier& frontier, Draws& draws) {
  const Offset size = frontier.size();
  if (size == 0 || rule.fanout == 0) {
    std::fill_n(draws.offsets.extend(size), size, 0);
    return;
  }
  const auto given = {upload(context, frontier.ids), upload(context, frontier.roots),
                      upload(context, times), upload(context, excluded)};
  const Offset* ids = given.begin()[0].data();
  const Offset* roots = given.begin()[1].data();
  rule.root_times = given.begin()[2].data();
  rule.excluded = given.begin()[3].data();
  const auto list_memory = context.allocate<Candidates>(size);
  const auto count_memory = context.allocate<Offset>(2 * size + 1);
  Candidates* lists = list_memory.data();
  Offset* offsets = count_memory.data();
  Offset* eligible = offsets + size + 1;
  launch(context, "count_lists", size + 1, [=] KHOP_HOST_DEVICE(Offset i) {
    offsets[i] = 0;
    if (i == size) return;
    const Candidates list = lists[i] = rule.candidates(ids[i], roots != nullptr ? roots[i] : 0);
    offsets[i] = rule.count_drawn(eligible[i] = rule.count_eligible(list));
  });
  exclusive_sum(context, count_memory.slice(0, size + 1));
  InFlight transfers(context);
  const auto ends = transfers.download(count_memory.slice(1, size + 1));
  transfers.wait();
  std::ranges::copy(ends, draws.offsets.extend(size));
  const Offset edges = ends[size - 1];
  if (edges == 0) return;
  reserve(edges, draws);

  const auto position_memory = context.allocate<Offset>(edges * (1 + scratch_per_pick(rule)));
  const auto source_memory = context.allocate<NodeId>(edges);
  Offset* positions = position_memory.data();
  NodeId* sources = source_memory.data();
  launch(context, "pick_lists", size, [=] KHOP_HOST_DEVICE(Offset i) {
    const Candidates list = lists[i];
    pick(rule, list, eligible[i], node_rng(rule, ids[i], roots != nullptr ? roots[i] : 0),
         positions + offsets[i], positions + edges + offsets[i] * scratch_per_pick(rule));
  });
  const RelationView relation = rule.relation;
  launch(context, "read_edges", edges, [=] KHOP_HOST_DEVICE(Offset edge) {
    sources[edge] = relation.indices[positions[edge]];
    positions[edge] = relation.edge_id(positions[edge]);
  });
  const auto found_sources = transfers.download(source_memory);
  const auto found_ids = transfers.download(position_memory.slice(0, edges));
  transfers.wait();
  std::ranges::copy(found_sources, draws.sources.extend(edges));
  std::ranges::copy(found_ids, draws.edge_ids.extend(edges));
}

}  // namespace khop::cuda
