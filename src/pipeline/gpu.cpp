#include "khop/pipeline/gpu.h"

#include <unistd.h>

#include "base/cuda/arena.h"
#include "khop/base/error.h"
#include "pipeline/host_samplers.h"

namespace khop {

struct GpuPipeline::State {
  State(const Context& context, BatchRecipe given, ResidentGraph resident, int host_threads)
      : recipe(std::move(given)),
        graph(std::move(resident)),
        scratch(context),
        host(context.device, recipe, host_threads) {}

  void start_here(Offset step) {
    plan = recipe.epoch->plan(step);
    const Seeds seeds = plan.seeds;
    if (recipe.padding) recipe.padding->apply(plan);
    PendingSample::Cargo cargo;
    for (const auto* array : plan.delivered()) cargo.push_back(*array);
    scratch.reuse();
    pending =
        std::make_unique<PendingSample>(scratch.context(), graph, recipe.options, seeds, cargo);
  }

  Batch finish_here(const Context& output) {
    PendingSample::Cargo cargo;
    Batch batch{std::move(plan), std::exchange(pending, nullptr)->finish(output, &cargo), {}};
    auto arrived = cargo.begin();
    for (auto* array : batch.plan.delivered()) *array = *arrived++;
    if (recipe.padding) batch.sample = recipe.padding->apply(output, batch.sample);
    return batch;
  }

  const pid_t process = getpid();
  const BatchRecipe recipe;
  const ResidentGraph graph;
  cuda::Arena scratch;
  HostSamplers host;

  // The step under way is either staged, or planned and pending.
  std::optional<StagedBatch> staged;
  BatchPlan plan;
  std::unique_ptr<PendingSample> pending;
  double start_seconds = 0;
};

GpuPipeline::GpuPipeline(const Context& context, BatchRecipe recipe, ResidentGraph graph,
                         int host_threads) {
  require(context.device.is_cuda() && host_threads >= 0, "a GPU pipeline needs a GPU's context");
  state_ = std::make_unique<State>(context, std::move(recipe), std::move(graph), host_threads);
}

GpuPipeline::~GpuPipeline() {
  // A forked child has neither the threads nor the GPU.
  if (state_->process != getpid()) std::ignore = state_.release();
}

void GpuPipeline::start(Offset step) {
  State& state = *state_;
  require(state.process == getpid(), "a pipeline does not survive fork; start a new one");
  require(!state.staged && !state.pending, "the step before has not been finished");
  const Stopwatch watch;
  state.staged = state.host.take(step);
  if (!state.staged) state.start_here(step);
  state.start_seconds = watch.seconds();
}

Batch GpuPipeline::finish(const Context& context) {
  State& state = *state_;
  require(state.staged || state.pending, "no step has been started");
  require(context.device == state.scratch.context().device &&
              context.stream == state.scratch.context().stream,
          "a batch must finish on the stream that it began on");
  const Stopwatch watch;
  auto staged = std::exchange(state.staged, std::nullopt);
  Batch batch = staged ? std::move(*staged).uploaded(context) : state.finish_here(context);
  batch.drawn_on_host = staged.has_value();
  batch.sample_seconds += state.start_seconds + watch.seconds();
  state.recipe.fetch(context, batch);
  return batch;
}

}  // namespace khop
