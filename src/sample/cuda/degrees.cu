// How many edges the nodes of a sample on a GPU could have drawn from.
#include "base/cuda/launch.h"
#include "graph/moved.h"
#include "khop/base/error.h"
#include "khop/sample/gpu.h"
#include "sample/eligible.h"

namespace khop {

Array<Offset> eligible_degrees(const Context& context, const ResidentGraph& graph, int relation,
                               const SampleOptions& options, const Seeds& seeds,
                               const Array<Offset>& ids, const Array<Offset>& roots,
                               const SelfLoops& loops) {
  const Relation& edges = graph.relations.at(relation);
  const auto times = cuda::upload(context, seeds.times);
  const auto excluded = cuda::upload(context, excluded_of(seeds, relation));
  const DrawRule rule = eligibility_rule(view_of(edges, graph.types), options, times, excluded);
  const MovedLists moved = graph.moved.empty() ? MovedLists{} : graph.moved[relation];
  require(graph.moved.empty() || (excluded.empty() && loops.positions.empty()),
          "self-loops and exclusions need the folded graph");
  const DrawRule moved_rule =
      eligibility_rule(view_of(moved, graph.all_types()), options, times, {});
  const ListMap map = map_of(moved);
  auto result = context.allocate<Offset>(ids.size());
  Offset* degrees = result.data();
  const Offset* nodes = ids.data();
  const Offset num_nodes = graph.all_types()[edges.destination_type].count;
  const Offset* root_of = roots.size() == ids.size() ? roots.data() : nullptr;
  const Offset num_roots = options.timed ? times.size() : kMaxNodes;
  const LoopsView left_out = view_of(loops);
  cuda::launch(context, "eligible_degrees", ids.size(), [=] KHOP_HOST_DEVICE(Offset i) {
    // A user may have overwritten the sample's ids, and a bad read would cost the whole context.
    const Offset root = root_of != nullptr ? root_of[i] : 0;
    const bool known = nodes[i] >= 0 && nodes[i] < num_nodes && root >= 0 && root < num_roots;
    degrees[i] = 0;
    if (!known) return;
    if (const Offset number = map.moved_list(nodes[i]); number >= 0) {
      degrees[i] = moved_rule.count_eligible(moved_rule.candidates(number, root));
      return;
    }
    const Candidates list = rule.candidates(nodes[i], root);
    degrees[i] = rule.count_eligible(list) - rule.count_loops(list, nodes[i], left_out);
  });
  return result;
}

}  // namespace khop
