// Makes an epoch's batches on one stream of a GPU, with the same bits as on the host.
#pragma once

#include "khop/pipeline/pipeline.h"
#include "khop/sample/gpu.h"

namespace khop {

// The caller alternates `start` and `finish`, and does other work in between. With finite fan-outs
// only `finish` waits, once, for the sample's sizes. All batches share one scratch allocation.
class GpuPipeline {
 public:
  // The recipe's columns must be readable on the context's GPU. With `host_threads`, as many
  // threads sample on the host beside it, and take as large a share of the steps as they can finish
  // in time.
  GpuPipeline(const Context& context, BatchRecipe recipe, ResidentGraph graph,
              int host_threads = 0);
  GpuPipeline(const GpuPipeline&) = delete;
  GpuPipeline& operator=(const GpuPipeline&) = delete;
  ~GpuPipeline();

  // Queues the sampling of a step. Steps come in rising order.
  void start(Offset step);
  // Queues the rest. The batch comes from this context's allocator, on the first context's stream.
  Batch finish(const Context& context);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace khop
