// Makes an epoch's batches ahead of their use, on host threads.
#pragma once

#include <chrono>

#include "khop/features/gather.h"
#include "khop/pipeline/padding.h"

namespace khop {

// A column to gather for each batch, by the nodes of a type or by the edges of a relation.
struct Fetch {
  bool of_edges = false;
  int owner = 0;
  Column column;
};

struct Batch {
  BatchPlan plan;
  Sample sample;
  std::vector<Column> columns;  // one for each Fetch
  double sample_seconds = 0;
  double gather_seconds = 0;
  bool drawn_on_host = false;  // for a GPU, by a host thread
};

struct BatchRecipe {
  Graph graph;
  SampleOptions options;
  std::shared_ptr<Epoch> epoch;
  std::vector<Fetch> fetches;
  std::optional<Padding> padding = {};

  // On the host: `draw`, and then `fetch`.
  Batch make(const Context& context, Offset step) const;
  // The plan and the sample, on the host.
  Batch draw(Offset step) const;
  // Adds the columns, on the context's device.
  void fetch(const Context& context, Batch& batch) const;
};

// Each thread makes whole batches, which come out in order. At most threads + 1 wait or are under
// way, and fewer if they would take over a quarter of memory_limit(). Destruction waits for those
// under way. In a forked child it only raises errors.
class Pipeline {
 public:
  Pipeline(BatchRecipe recipe, Offset first_step, int threads);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  // The next batch, or nothing if it takes longer than `patience`. If making it failed, that error
  // is thrown in its place. There must be a next batch.
  std::optional<Batch> next(std::chrono::milliseconds patience);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace khop
