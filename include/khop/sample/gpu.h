// Sampling on a GPU, with the same bits as on the CPU.
#pragma once

#include "khop/sample/sample.h"

namespace khop {

// A graph, and its arrays as a GPU reads them: in its own memory, or in page-locked host memory.
struct ResidentGraph {
  Graph host;
  std::vector<NodeType> types;
  std::vector<Relation> relations;
  // Empty unless `follow` made it. Then `types` and `relations` are those of its base.
  std::vector<NodeType> later_types = {};
  std::vector<MovedLists> moved = {};

  const std::vector<NodeType>& all_types() const { return moved.empty() ? types : later_types; }
};

// `grown`, which was appended to the graph of `base`. Its moved lists are page-locked in place, so
// nothing large is copied. It serves neighbour samples that exclude and induce nothing.
ResidentGraph follow(const Context& context, const ResidentGraph& base, const Graph& grown);

// Locks the graph's large arrays in place, and copies those that cannot be.
ResidentGraph pin(const Context& context, const Graph& graph);

// A sample under way on the context's stream. Making one only queues work, unless a fan-out is -1
// or so large that memory must follow the true count; `finish` waits once, for the sizes.
class PendingSample {
 public:
  // Arrays that travel to the GPU in the same copy as the seeds.
  using Cargo = std::vector<Array<Offset>>;

  PendingSample(const Context& context, const ResidentGraph& graph, const SampleOptions& options,
                const Seeds& seeds, const Cargo& cargo = {});
  PendingSample(const PendingSample&) = delete;
  PendingSample& operator=(const PendingSample&) = delete;
  ~PendingSample();

  // Queues the writing of the result, which comes from this context's allocator. The context must
  // have the same stream as the first. `cargo` receives the cargo's copies on the GPU.
  Sample finish(const Context& context, Cargo* cargo = nullptr);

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
