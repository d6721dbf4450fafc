// The calls that the GPU pipelines make. runtime.cu implements them with CUDA, absent.cpp with an
// error, and the tests on host threads. Work is queued on the context's stream.
#pragma once

#include <algorithm>
#include <functional>

#include "khop/base/gpu.h"

namespace khop::cuda {

void copy(const Context& context, void* to, const void* from, Offset bytes);
void fill(const Context& context, void* to, int byte, Offset bytes);
// In place: each element becomes the sum of those before it.
void exclusive_sum(const Context& context, const Array<Offset>& values);
// Stable, into new arrays. The keys are below 2^bits.
void sort_pairs(const Context& context, Array<NodeId>& keys, Array<Offset>& values, int bits);

// The work that was queued on a stream at some moment.
struct Event {
  std::function<void()> wait;
  std::function<bool()> is_done;
};
// Throws while the stream is being captured, since a replay would not repeat the host's part.
Event record_event(const Context& context);

// Page-locked host memory.
Owner allocate_pinned(const Context& context, Offset bytes);
// Locks a range until the result dies, which waits for all GPUs' queued work. The result points at
// the range's address on the GPU.
Owner lock_pages(const Context& context, void* start, Offset bytes);

// A launch that nvcc did not compile: body(0) to body(size - 1), in any order and at the same time.
struct HostKernel {
  const char* name;
  Offset size;
  std::function<void(Offset)> body;
  std::vector<std::uintptr_t> parameters;  // what it was given, as words that may be addresses
};
void run_on_host(const Context& context, const HostKernel& kernel);

// Page-locked memory that goes back to a pool with its last owner, because locking and unlocking
// stall every stream. The owner must outlive the work that uses the memory.
Owner allocate_staging(const Context& context, Offset bytes);
// Holds `owner` at least until the work queued so far is done, without waiting for it.
void keep_until_done(const Context& context, Owner owner);

template <class T>
Array<T> pinned_array(const Context& context, Offset size) {
  const Offset bytes = checked_bytes(size, sizeof(T));
  Owner owner =
      context.pinned_allocator ? context.pinned_allocator(bytes) : allocate_staging(context, bytes);
  return {owner, static_cast<T*>(owner.get()), size};
}

// Keeps host memory alive while queued work may use it.
class InFlight {
 public:
  explicit InFlight(Context context) : context_(std::move(context)) {}
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;
  ~InFlight() {
    try {
      if (!held_.empty()) wait();
    } catch (const CudaError&) {  // the context is lost, and its work with it
    }
  }

  template <class T>
  Array<T> pinned(Offset size) {
    auto array = pinned_array<T>(context_, size);
    held_.push_back(array.owner());
    wait_ = nullptr;
    return array;
  }
  // A copy on the host, valid after `wait`.
  template <class T>
  Array<T> download(const Array<T>& array) {
    auto host = pinned<T>(array.size());
    copy(context_, host.data(), array.data(), array.bytes());
    return host;
  }
  // Makes `wait` ignore work that is queued later.
  void mark() { wait_ = record_event(context_).wait; }
  void wait() {
    if (!wait_) mark();
    wait_();
    held_.clear();
  }

 private:
  Context context_;
  std::vector<Owner> held_;
  std::function<void()> wait_;
};

// A copy on the GPU of what `pinned_array` gave. The host does not wait.
template <class T>
Array<T> upload_pinned(const Context& context, const Array<T>& pinned) {
  auto array = context.allocate<T>(pinned.size());
  if (pinned.empty()) return array;
  copy(context, array.data(), pinned.data(), pinned.bytes());
  keep_until_done(context, pinned.owner());
  return array;
}

// The same for any host memory. CUDA may make the host wait for a copy from pageable memory.
template <class T>
Array<T> upload(const Context& context, const Array<T>& host) {
  const auto pinned = pinned_array<T>(context, host.size());
  std::copy(host.begin(), host.end(), pinned.begin());
  return upload_pinned(context, pinned);
}

}  // namespace khop::cuda
