// Walks on a GPU: a thread takes one walk from its start to its end.
#include "base/cuda/launch.h"
#include "khop/base/error.h"
#include "sample/walk.h"

namespace khop {

Walks random_walks(const Context& context, const ResidentGraph& graph, const WalkOptions& options,
                   const Array<Offset>& starts) {
  require(graph.moved.empty(), "random_walks needs the folded graph");
  for (const Relation& relation : graph.relations) {
    require(relation.indptr.device() == context.device, "random_walks: the graph is on ",
            relation.indptr.device().name(), " instead of ", context.device.name());
  }
  const auto place = [&](const auto& host) { return cuda::upload(context, host); };
  const WalkSetup setup(context, graph, options, starts, place);
  const Array<DrawRule> rules = place(setup.rules);
  const Array<Offset> placed_starts = place(starts);
  Walker walker = setup.walker;
  walker.rules = rules.data();
  const Offset* first_nodes = placed_starts.data();
  cuda::launch(context, "walk", starts.size(), [=] KHOP_HOST_DEVICE(Offset walk) {
    walker.row(walk)[0] = first_nodes[walk];
    for (Offset step = 0; step < walker.length; ++step) {
      walker.advance(walk, step, walker.stride(walk, step), ScanForSource{});
    }
  });
  return setup.result;
}

}  // namespace khop
