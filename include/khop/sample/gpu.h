// Sampling on a GPU, with the same bits as on the CPU.
#pragma once

#include "khop/sample/sample.h"

namespace khop {

// A graph, and its arrays as a GPU reads them: in its own memory, or in page-locked host memory.
struct ResidentGraph {
  Graph host;
  std::vector<NodeType> types;
  std::vector<Relation> relations;
};

// Locks the graph's large arrays in place, and copies those that cannot be.
ResidentGraph pin(const Context& context, const Graph& graph);

// A sample under way on the context's stream. Making one only queues work, unless a fan-out is -1
// or so large that memory must follow the true count; `finish` waits once, for the sizes.
class PendingSample {
 public:
  PendingSample(const Context& context, const ResidentGraph& graph, const SampleOptions& options,
                const Seeds& seeds);
  PendingSample(const PendingSample&) = delete;
  PendingSample& operator=(const PendingSample&) = delete;
  ~PendingSample();

  // Queues the writing of the result, which comes from this context's allocator. The context must
  // have the same stream as the first.
  Sample finish(const Context& context);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

// As the function of the same name in sample.h, for `ids` and `roots` of a sample on the GPU,
// where `loops` must be too.
Array<Offset> eligible_degrees(const Context& context, const ResidentGraph& graph, int relation,
                               const SampleOptions& options, const Seeds& seeds,
                               const Array<Offset>& ids, const Array<Offset>& roots,
                               const SelfLoops& loops = {});

}  // namespace khop
