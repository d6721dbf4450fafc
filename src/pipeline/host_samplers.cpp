#include "pipeline/host_samplers.h"

#include <cmath>

#include "base/cuda/runtime.h"

namespace khop {
namespace {

constexpr Offset kStepsToMeasure = 4;  // the first few are asked for at once
constexpr double kMargin = 1.25;
constexpr double kMostLead = 256;

// The arrays of each of a staged batch's two allocations.
std::array<std::vector<Array<Offset>*>, 2> arrays_of(Batch& batch) {
  std::array<std::vector<Array<Offset>*>, 2> groups{batch.plan.delivered()};
  for (auto& nodes : batch.sample.nodes)
    groups[0].insert(groups[0].end(), {&nodes.ids, &nodes.roots});
  for (auto& edges : batch.sample.edges) {
    groups[1].insert(groups[1].end(), {&edges.index, &edges.ids, &edges.offsets});
  }
  return groups;
}

// Points the arrays at consecutive parts of `memory`.
void lay_out(const std::vector<Array<Offset>*>& arrays, const Array<Offset>& memory) {
  Offset used = 0;
  for (auto* array : arrays) {
    *array = memory.slice(used, used + array->size());
    used += array->size();
  }
}

}  // namespace

StagedBatch::StagedBatch(const Context& context, Batch drawn) : batch(std::move(drawn)) {
  const auto groups = arrays_of(batch);
  for (std::size_t g = 0; g < groups.size(); ++g) {
    Offset size = 0;
    for (const auto* array : groups[g]) size += array->size();
    memory[g] = cuda::pinned_array<Offset>(context, size);
    Offset* next = memory[g].begin();
    for (const auto* array : groups[g]) next = std::copy(array->begin(), array->end(), next);
    lay_out(groups[g], memory[g]);
  }
}

Batch StagedBatch::uploaded(const Context& context) && {
  const auto groups = arrays_of(batch);
  for (std::size_t g = 0; g < groups.size(); ++g) {
    lay_out(groups[g], cuda::upload_pinned(context, memory[g]));
  }
  return std::move(batch);
}

HostSamplers::HostSamplers(Device device, const BatchRecipe& recipe, int threads)
    : context_{.device = device}, recipe_(recipe), most_claims_(2 * Offset{threads}) {
  try {
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

void HostSamplers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

std::optional<StagedBatch> HostSamplers::take(Offset step) {
  const std::lock_guard lock(mutex_);
  if (taken_++ == 0) since_first_ = {};
  step_seconds_ = since_first_.seconds() / static_cast<double>(taken_);
  next_ = step + 1;
  auto claim = claims_.extract(step);
  claims_.erase(claims_.begin(), claims_.lower_bound(step));
  changed_.notify_all();
  return claim ? std::move(claim.mapped()) : std::nullopt;
}

Offset HostSamplers::step_to_claim() const {
  if (taken_ < kStepsToMeasure || std::ssize(claims_) >= most_claims_) return -1;
  const double lead = std::fmin(kMargin * host_seconds_ / step_seconds_, kMostLead);
  Offset step = next_ + static_cast<Offset>(std::ceil(lead));
  while (claims_.contains(step)) ++step;
  return step < recipe_.epoch->steps() ? step : -1;
}

void HostSamplers::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    Offset step = -1;
    changed_.wait(lock, [&] { return stopping_ || (step = step_to_claim()) >= 0; });
    if (stopping_) return;
    claims_[step] = std::nullopt;
    lock.unlock();
    const Stopwatch watch;
    std::optional<StagedBatch> made;
    try {
      made.emplace(context_, recipe_.draw(step));
    } catch (const std::exception&) {  // the GPU takes the step, and raises if it fails there too
    }
    lock.lock();
    host_seconds_ = host_seconds_ > 0 ? (3 * host_seconds_ + watch.seconds()) / 4 : watch.seconds();
    if (const auto claim = claims_.find(step); claim != claims_.end()) {
      claim->second = std::move(made);
    }
  }
}

}  // namespace khop
