#include "khop/pipeline/epoch.h"

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "khop/base/error.h"

namespace khop {
namespace {

std::vector<Offset> sizes_of(const std::vector<Array<Offset>>& arrays) {
  std::vector<Offset> sizes;
  sizes.reserve(arrays.size());
  for (const auto& array : arrays) sizes.push_back(array.size());
  return sizes;
}

class NodeEpoch final : public Epoch {
 public:
  NodeEpoch(const Schedule& schedule, Seeds seeds)
      : Epoch(schedule, sizes_of(seeds.ids)), all_(std::move(seeds)) {
    const auto sizes = sizes_of(all_.ids);
    require(all_.times.empty() || all_.times.size() == std::reduce(sizes.begin(), sizes.end()),
            "seed_time needs one entry for each seed");
  }

  BatchPlan plan(Offset step) const override {
    BatchPlan plan = select(step);
    std::vector<Time> times;
    Offset first_root = 0;
    for (std::size_t type = 0; type < all_.ids.size(); ++type) {
      std::vector<Offset> ids;
      for (const Offset item : plan.input_ids[type]) {
        ids.push_back(all_.ids[type][item]);
        if (!all_.times.empty()) times.push_back(all_.times[first_root + item]);
      }
      plan.seeds.ids.emplace_back(std::move(ids));
      first_root += all_.ids[type].size();
    }
    plan.seeds.times = Array<Time>(std::move(times));
    plan.seeds.excluded = all_.excluded;
    return plan;
  }

 private:
  Seeds all_;
};

}  // namespace

Offset Schedule::batches(Offset items) const {
  require(batch_size > 0, "batch_size is ", batch_size, ", but must be positive");
  require(rank >= 0 && rank < world_size, "rank ", rank, " is not one of ", world_size);
  return drop_last ? items / batch_size : ceil_div(items, batch_size);
}

std::vector<Array<Offset>*> BatchPlan::delivered() {
  std::vector<Array<Offset>*> arrays;
  arrays.reserve(input_ids.size() + 2 * links.size());
  for (auto& ids : input_ids) arrays.push_back(&ids);
  for (LinkPlan& link : links)
    arrays.insert(arrays.end(), {&link.pairs, &link.targets_of_negatives});
  return arrays;
}

Epoch::Epoch(const Schedule& schedule, const std::vector<Offset>& sizes)
    : schedule_(schedule), starts_(sizes.size() + 1) {
  std::partial_sum(sizes.begin(), sizes.end(), starts_.begin() + 1);
  const Array<Offset>& own = schedule.own_items;
  require(own.size() <= schedule.most_items.value_or(0), "a rank has more items than the most");
  require(std::ranges::all_of(own, [&](Offset i) { return i >= 0 && i < starts_.back(); }),
          "a rank's own items must be among all the items");
  order_ = own;
  if (!schedule.shuffle) return;
  order_ = permutation(own.empty() ? starts_.back() : own.size(),
                       random_seed_of(kShuffle, schedule.epoch));
  for (Offset i = 0; i < own.size(); ++i) order_[i] = own[order_[i]];
}

std::uint64_t Epoch::random_seed_of(Stream stream, Offset epoch) const {
  return seeded_rng(schedule_.random_seed).branch(stream).bits(epoch);
}

BatchPlan Epoch::select(Offset step) const {
  if (step < 0 || step >= steps()) fail<IndexError>("step ", step, " is not one of ", steps());
  // A rank that has none of its own repeats batches of any items.
  const Offset size = schedule_.own_items.empty() ? starts_.back() : schedule_.own_items.size();
  const Offset batches =
      schedule_.batches(schedule_.most_items ? schedule_.own_items.size() : size);
  const Offset turn = step * schedule_.world_size + schedule_.rank;
  const Offset batch = schedule_.most_items ? step : turn;
  const Offset first = batch % std::max<Offset>(batches, 1) * schedule_.batch_size;
  const Offset count = std::min(schedule_.batch_size, size - first);

  std::vector<std::vector<Offset>> items(starts_.size() - 1);
  for (Offset i = first; i < first + count; ++i) {
    const Offset item = order_.empty() ? i : order_[i];
    const auto input = std::upper_bound(starts_.begin(), starts_.end(), item) - starts_.begin() - 1;
    items[input].push_back(item - starts_[input]);
  }
  BatchPlan plan;
  for (auto& ids : items) plan.input_ids.emplace_back(std::move(ids));
  plan.padding = batch >= batches;
  plan.seeds.random_seed = Rng(random_seed_of(kBatches, schedule_.epoch)).bits(turn);
  return plan;
}

std::shared_ptr<Epoch> node_epoch(const Schedule& schedule, Seeds seeds) {
  return std::make_shared<NodeEpoch>(schedule, std::move(seeds));
}

Array<Offset> permutation(Offset size, std::uint64_t random_seed) {
  const Rng rng = seeded_rng(random_seed);
  auto order = zeroed_array<Offset>(size);
  for (Offset i = 0; i < size; ++i) {
    const Offset other = rng.below(i + 1, i);
    order[i] = order[other];
    order[other] = i;
  }
  return order;
}

}  // namespace khop
