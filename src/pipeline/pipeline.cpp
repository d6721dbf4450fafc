#include "khop/pipeline/pipeline.h"

#include <unistd.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <variant>

#include "base/stopwatch.h"
#include "khop/base/error.h"

namespace khop {

Batch BatchRecipe::make(const Context& context, Offset step) const {
  Batch batch = draw(step);
  fetch(context, batch);
  return batch;
}

Batch BatchRecipe::draw(Offset step) const {
  const Stopwatch watch;
  Batch batch;
  batch.plan = epoch->plan(step);
  batch.sample = sample(graph, options, batch.plan.seeds);
  if (padding) {
    padding->apply(batch.plan);
    batch.sample = padding->apply({}, batch.sample);
  }
  batch.sample_seconds = watch.seconds();
  return batch;
}

void BatchRecipe::fetch(const Context& context, Batch& batch) const {
  const Stopwatch watch;
  for (const Fetch& wanted : fetches) {
    batch.columns.push_back(gather(context, wanted.column,
                                   wanted.of_edges ? batch.sample.edges.at(wanted.owner).ids
                                                   : batch.sample.nodes.at(wanted.owner).ids));
  }
  batch.gather_seconds = watch.seconds();
}

namespace {

constexpr Offset kFirstWindow = 4;  // until a batch has shown its size
constexpr Offset kMemoryShare = 4;  // batches made ahead take at most one part in this many

Offset bytes_of(const Batch& batch) {
  Offset bytes = 1;
  for (const auto& nodes : batch.sample.nodes) bytes += nodes.ids.bytes() + nodes.roots.bytes();
  for (const auto& edges : batch.sample.edges) bytes += edges.ids.bytes() + edges.index.bytes();
  for (const Column& column : batch.columns) {
    bytes += column.values.rows.rows * column.values.rows.row_bytes() + column.indices.bytes();
  }
  return bytes;
}

}  // namespace

struct Pipeline::State {
  using Outcome = std::variant<std::exception_ptr, Batch>;

  State(BatchRecipe given, Offset first_step, int count)
      : recipe(std::move(given)),
        steps(recipe.epoch->steps()),
        threads(count),
        window(std::min(threads + 1, kFirstWindow)),
        claimed(first_step),
        taken(first_step) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    {
      const std::lock_guard lock(mutex);
      stopping = true;
    }
    room.notify_all();
    for (std::thread& worker : workers) worker.join();
  }

  void work(Offset team) {
    std::unique_lock lock(mutex);
    while (true) {
      room.wait(lock, [&] { return stopping || claimed >= steps || claimed < taken + window; });
      if (stopping || claimed >= steps) return;
      const Offset step = claimed++;
      // With fewer batches under way than threads, the spare threads help to gather.
      const Context context{.threads = static_cast<int>(threads / std::min(team, window))};
      lock.unlock();
      Outcome outcome;
      try {
        outcome = recipe.make(context, step);
      } catch (...) {
        outcome = std::current_exception();
      }
      lock.lock();
      if (const auto* batch = std::get_if<Batch>(&outcome)) fit_window(bytes_of(*batch));
      done.emplace(step, std::move(outcome));
      if (step == taken) ready.notify_all();
    }
  }

  void fit_window(Offset bytes) {
    largest = std::max(largest, bytes);
    const Offset fitting = std::clamp<Offset>(budget / largest, 1, threads + 1);
    if (std::exchange(window, fitting) < fitting) room.notify_all();
  }

  const BatchRecipe recipe;
  const Offset steps;
  const Offset threads;
  const Offset budget = memory_limit() / kMemoryShare;
  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable room;
  std::condition_variable ready;
  Offset window;  // how many batches may wait or be under way
  Offset largest = 0;
  Offset claimed;
  Offset taken;
  bool stopping = false;
  std::map<Offset, Outcome> done;
  std::vector<std::thread> workers;
};

Pipeline::Pipeline(BatchRecipe recipe, Offset first_step, int threads) {
  require(threads > 0 && first_step >= 0, "a pipeline needs a thread and a step of 0 or more");
  state_ = std::make_unique<State>(std::move(recipe), first_step, threads);
  const Offset workers = std::min<Offset>(threads, state_->steps - first_step);
  for (Offset i = 0; i < workers; ++i) {
    state_->workers.emplace_back([state = state_.get(), workers] { state->work(workers); });
  }
}

Pipeline::~Pipeline() {
  // A forked child has no workers to join, and may have the lock in any state.
  if (state_->process != getpid()) std::ignore = state_.release();
}

std::optional<Batch> Pipeline::next(std::chrono::milliseconds patience) {
  State& state = *state_;
  require(state.process == getpid(), "a pipeline does not survive fork; start a new one");
  std::unique_lock lock(state.mutex);
  if (state.taken >= state.steps) fail<IndexError>("the epoch has no more batches");
  if (!state.ready.wait_for(lock, patience, [&] { return state.done.contains(state.taken); })) {
    return std::nullopt;
  }
  State::Outcome outcome = std::move(state.done.extract(state.taken++).mapped());
  lock.unlock();
  state.room.notify_one();
  state.ready.notify_all();
  if (auto* error = std::get_if<std::exception_ptr>(&outcome)) std::rethrow_exception(*error);
  return std::get<Batch>(std::move(outcome));
}

}  // namespace khop
