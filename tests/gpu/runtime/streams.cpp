// Streams and events.
//
// Work runs as late as CUDA would allow: when the host waits, and then only what that wait depends
// on. So a reader that did not wait for its writer runs before it, and memory that was reused too
// early is overwritten before its last reader runs.
#include <algorithm>
#include <chrono>

#include "state.h"

namespace emulated {
namespace {

using Clock = std::chrono::steady_clock;

// Beyond this depth the oldest work runs, as a full launch queue would block the host.
constexpr std::size_t kQueueDepth = 4096;
// A caller that polls must see the work end, but one that merely looks must not hurry it.
constexpr int kQueriesUntilDone = 100;

struct Event {
  int device = 0;
  bool timed = false;
  Position position = {};
  int queries = 0;
  std::shared_ptr<Clock::time_point> time = {};
  std::weak_ptr<Capture> capture = {};
  Progress captured = {};
};

// The first are the devices' default streams. Positions point here, so none is ever removed.
std::deque<Stream>& all_streams() {
  static auto* const streams = [] {
    auto* defaults = new std::deque<Stream>;
    for (int device = 0; device < device_count(); ++device) defaults->push_back({device});
    return defaults;
  }();
  return *streams;
}

Event& event_at(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

bool reached(Position position) {
  return position.stream == nullptr || position.stream->done >= position.count;
}

cudaError_t first_of(cudaError_t earlier, cudaError_t later) {
  return earlier != cudaSuccess ? earlier : later;
}

cudaError_t poll(Position position, int& queries) {
  if (!reached(position) && ++queries < kQueriesUntilDone) return cudaErrorNotReady;
  queries = 0;
  return run_until(position);
}

cudaError_t check_host_may_ask(const Event& event) {
  const auto capture = event.capture.lock();
  return capture ? spoil(*capture, cudaErrorCapturedEvent) : check_no_capture();
}

}  // namespace

Stream& stream_at(cudaStream_t handle) {
  const bool is_default = handle == nullptr || handle == cudaStreamLegacy;
  return is_default ? all_streams()[current_device()] : *reinterpret_cast<Stream*>(handle);
}

cudaError_t enqueue(Stream& stream, Work work) {
  static std::uint64_t ticks = 0;
  stream.wait_counted = false;
  if (stream.capture) return capture_work(stream, std::move(work));
  stream.last_used = ++ticks;
  stream.queue.push_back(std::move(work));
  if (stream.queue.size() <= kQueueDepth) return cudaSuccess;
  return run_until({&stream, stream.done + kQueueDepth / 4});
}

cudaError_t run_until(Position position) {
  cudaError_t status = cudaSuccess;
  while (!reached(position)) {
    Stream& stream = *position.stream;
    const Work& work = stream.queue.front();
    status = first_of(status, run_until(work.after));
    if (work.run) status = first_of(status, work.run());
    stream.queue.pop_front();
    ++stream.done;
  }
  return status;
}

// The stream that was used last goes first, which is the opposite of what its caller expects.
cudaError_t finish_device(int device) {
  std::vector<Stream*> streams;
  for (Stream& stream : all_streams()) {
    if (stream.device != device) continue;
    if (stream.capture) return spoil(*stream.capture);
    if (!stream.queue.empty()) streams.push_back(&stream);
  }
  std::sort(streams.begin(), streams.end(),
            [](const Stream* a, const Stream* b) { return a->last_used > b->last_used; });
  cudaError_t status = cudaSuccess;
  for (Stream* stream : streams) status = first_of(status, run_until(stream->end()));
  return status;
}

cudaError_t launch(cudaStream_t stream, Kernel kernel) {
  return call("cudaLaunchKernel", [&] {
    const int device = current_device();
    if (stream_at(stream).device != device) return cudaErrorInvalidResourceHandle;
    count("kernel", kernel.name, stream);
    return enqueue(stream_at(stream),
                   {[kernel = std::move(kernel), device] { return run_watched(kernel, device); }});
  });
}

extern "C" {

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [] {
    count("wait", "cudaDeviceSynchronize", nullptr);
    return finish_device(current_device());
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

// Streams that wait for the default stream by themselves are left out: torch makes none.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int priority) {
  return call(__func__, [&] {
    if (flags != cudaStreamNonBlocking) return cudaErrorNotSupported;
    all_streams().push_back({current_device(), priority});
    *pStream = reinterpret_cast<cudaStream_t>(&all_streams().back());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return cudaStreamCreateWithPriority(pStream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int* priority) {
  return call(__func__, [&] {
    *priority = stream_at(hStream).priority;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] {
    Stream& waited = stream_at(stream);
    if (waited.capture) return spoil(*waited.capture);
    if (const cudaError_t refusal = check_no_capture()) return refusal;
    if (!waited.wait_counted) count("wait", "cudaStreamSynchronize", stream);
    waited.wait_counted = false;
    return run_until(waited.end());
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&] {
    Stream& asked = stream_at(stream);
    return asked.capture ? spoil(*asked.capture) : poll(asked.end(), asked.queries);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return call(__func__, [&] {
    Stream& waiting = stream_at(stream);
    const Event& awaited = event_at(event);
    if (awaited.position.stream == nullptr) return cudaSuccess;
    const auto capture = awaited.capture.lock();
    if (capture || waiting.capture) return capture_wait(waiting, capture, awaited.captured);
    return enqueue(waiting, {nullptr, awaited.position});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call(__func__, [&] {
    const bool timed = (flags & cudaEventDisableTiming) == 0;
    *event = reinterpret_cast<cudaEvent_t>(new Event{current_device(), timed});
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call(__func__, [&] {
    delete &event_at(event);
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(__func__, [&] {
    Event& recorded = event_at(event);
    Stream& on = stream_at(stream);
    if (recorded.device != on.device) return cudaErrorInvalidResourceHandle;
    cudaError_t status = cudaSuccess;
    std::shared_ptr<Clock::time_point> time;
    if (recorded.timed && !on.capture) {
      time = std::make_shared<Clock::time_point>();
      status = enqueue(on, {[time] {
                         *time = Clock::now();
                         return cudaSuccess;
                       }});
    }
    recorded = {on.device, recorded.timed, on.end(), 0, time, on.capture, on.captured};
    return status;
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call(__func__, [&] {
    Event& asked = event_at(event);
    if (const cudaError_t refusal = check_host_may_ask(asked)) return refusal;
    return poll(asked.position, asked.queries);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call(__func__, [&] {
    if (const cudaError_t refusal = check_host_may_ask(event_at(event))) return refusal;
    count("wait", "cudaEventSynchronize", nullptr);
    return run_until(event_at(event).position);
  });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return call(__func__, [&] {
    const Event& first = event_at(start);
    const Event& last = event_at(end);
    if (!first.time || !last.time) return cudaErrorInvalidResourceHandle;
    if (!reached(first.position) || !reached(last.position)) return cudaErrorNotReady;
    *ms = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulated
