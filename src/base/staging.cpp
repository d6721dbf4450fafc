// The page-locked buffers through which the host and a GPU exchange data.
#include <bit>
#include <deque>
#include <map>
#include <mutex>

#include "base/cuda/runtime.h"

namespace khop::cuda {
namespace {

constexpr Offset kLeastBytes = 4096;

struct Staging {
  std::mutex mutex;
  std::map<Offset, std::vector<Owner>> idle;  // by size, a power of two
  std::deque<std::pair<Event, Owner>> in_use;
};

// Never destroyed, since CUDA may be gone by then.
Staging& staging() {
  static auto* const state = new Staging;
  return *state;
}

// Oldest first. The owners die outside the lock, which their pool takes.
void release_done() {
  std::vector<Owner> done;
  const std::lock_guard lock(staging().mutex);
  for (auto& queue = staging().in_use; !queue.empty() && queue.front().first.is_done();) {
    done.push_back(std::move(queue.front().second));
    queue.pop_front();
  }
}

Owner take_idle(Offset size) {
  const std::lock_guard lock(staging().mutex);
  std::vector<Owner>& idle = staging().idle[size];
  if (idle.empty()) return {};
  Owner memory = std::move(idle.back());
  idle.pop_back();
  return memory;
}

}  // namespace

Owner allocate_staging(const Context& context, Offset bytes) {
  if (bytes == 0) return {};
  const auto size = static_cast<Offset>(std::bit_ceil<std::uint64_t>(std::max(bytes, kLeastBytes)));
  Owner memory = take_idle(size);
  if (!memory) memory = allocate_pinned(context, size);
  return {memory.get(), [memory, size](void*) {
            const std::lock_guard lock(staging().mutex);
            staging().idle[size].push_back(memory);
          }};
}

void keep_until_done(const Context& context, Owner owner) {
  Event queued = record_event(context);
  {
    const std::lock_guard lock(staging().mutex);
    staging().in_use.emplace_back(std::move(queued), std::move(owner));
  }
  release_done();
}

}  // namespace khop::cuda
