// What each batch of an epoch starts from. A batch is a pure function of its step, so any thread
// can make any batch, and a loader resumes from a counter.
#pragma once

#include <memory>

#include "khop/sample/sample.h"

namespace khop {

struct Schedule {
  Offset batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  std::uint64_t random_seed = 0;
  Offset epoch = 0;
  // Rank r takes every world_size-th batch of the single-process epoch, from the r-th on.
  int rank = 0;
  int world_size = 1;
  // In place of that, the items that this rank keeps to, and the most that any rank has.
  Array<Offset> own_items = {};
  std::optional<Offset> most_items = {};

  Offset batches(Offset items) const;
  Offset steps(Offset items) const {
    return most_items ? batches(*most_items) : ceil_div(batches(items), world_size);
  }
};

struct LinkPlan {
  Array<Offset>
      pairs;  // every source's row among the seeds, then every destination's; targets first
  Array<Offset> targets_of_negatives;
};

struct BatchPlan {
  Seeds seeds;
  std::vector<Array<Offset>> input_ids;  // [input]: which of its items the batch holds
  std::vector<LinkPlan> links;           // [input], if the items are links
  bool padding = false;                  // a repeat that only evens out the ranks' steps

  // The arrays that a trainer reads, and that a batch on a GPU has there. The seeds are not.
  std::vector<Array<Offset>*> delivered();
};

class Epoch {
 public:
  virtual ~Epoch() = default;

  Offset steps() const { return schedule_.steps(starts_.back()); }
  virtual BatchPlan plan(Offset step) const = 0;

 protected:
  enum Stream : std::uint8_t { kShuffle, kBatches, kNegatives };
  std::uint64_t random_seed_of(Stream stream, Offset epoch) const;

  // The items come from several inputs, of the given sizes, and are shuffled together.
  Epoch(const Schedule& schedule, const std::vector<Offset>& sizes);
  // Fills in the input ids, the padding flag and the random seed.
  BatchPlan select(Offset step) const;

 private:
  Schedule schedule_;
  std::vector<Offset> starts_;
  Array<Offset> order_;  // empty if the items are all taken, in order
};

// Batches of the nodes in `seeds`, with one input per node type. Its random seed is not used.
std::shared_ptr<Epoch> node_epoch(const Schedule& schedule, Seeds seeds);

// 0 to size - 1 in an order that `random_seed` decides.
Array<Offset> permutation(Offset size, std::uint64_t random_seed);

}  // namespace khop
