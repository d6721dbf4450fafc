// Host threads that sample some of a GPU's batches for it.
//
// A thread takes a step that lies far enough ahead to be ready in time, going by how long a sample
// has been taking on the host and how fast the GPU's steps have been passing. So the shares follow
// the two rates. The GPU never waits for a thread that is late: it draws the same sample itself.
#pragma once

#include <array>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "khop/pipeline/pipeline.h"

namespace khop {

// A batch without columns, whose arrays lie side by side in page-locked memory.
struct StagedBatch {
  StagedBatch(const Context& context, Batch drawn);
  // The batch on the context's GPU. The host does not wait.
  Batch uploaded(const Context& context) &&;

  Batch batch;
  std::array<Array<Offset>, 2> memory;  // the nodes and the plan; the edges
};

class HostSamplers {
 public:
  HostSamplers(Device device, const BatchRecipe& recipe, int threads);
  HostSamplers(const HostSamplers&) = delete;
  HostSamplers& operator=(const HostSamplers&) = delete;
  ~HostSamplers() { stop(); }

  // The step's batch, if a thread has it ready. Steps come in rising order.
  std::optional<StagedBatch> take(Offset step);

 private:
  void work();
  void stop();
  Offset step_to_claim() const;  // negative if there is none for now

  const Context context_;  // without the caller's allocators, which may need its thread
  const BatchRecipe& recipe_;
  const Offset most_claims_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Offset, std::optional<StagedBatch>> claims_;
  Offset next_ = 0;
  Offset taken_ = 0;
  Stopwatch since_first_;
  double step_seconds_ = 0;
  double host_seconds_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace khop
