// What the parts of the stand-in for CUDA share. One mutex guards it all, and `call` takes it.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "launch.h"

namespace emulated {

// calls.cpp: the way in, and what tests inject and count.

// Runs the body of a runtime call, unless a test has chosen to fail or skip it.
cudaError_t call(const char* name, const std::function<cudaError_t()>& body);
void count(const char* kind, const std::string& name, cudaStream_t stream);
std::size_t setting(const char* variable, std::size_t otherwise);

// devices.cpp

using DeviceSet = std::uint32_t;
constexpr DeviceSet only(int device) { return DeviceSet{1} << device; }

struct Device {
  bool started = false;
  DeviceSet peers = 0;  // those whose memory it may read
  std::size_t used_bytes = 0;
};
int device_count();
Device& device_at(int index);
// The calling thread's device, which this starts.
int current_device();

// memory.cpp

struct Range {
  std::uintptr_t start = 0;
  std::size_t bytes = 0;
  int device = 0;
  bool holds(std::uintptr_t first, std::size_t size) const {
    return start <= first && first + size <= start + bytes;
  }
};
inline std::uintptr_t number_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}
inline void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}
std::size_t memory_limit();  // of each device
// The live allocation, or the page-locked range, that holds an address; or null.
const Range* device_range(std::uintptr_t address);
const Range* locked_range(std::uintptr_t address);
// Whether an address is, was or may become device memory. A signal handler may ask.
bool in_device_space(std::uintptr_t address);
// Makes accessible what these devices may read, and nothing else.
void expose(DeviceSet devices);
// Why a kernel of this device must not be given this word; or nothing.
std::string objection_to(std::uintptr_t word, int device);

// faults.cpp

void report_fault(const std::string& message);
void forget_faults();
void watch_for_bad_accesses();
// Runs a kernel, and reports what it does wrong.
cudaError_t run_watched(const Kernel& kernel, int device);

// streams.cpp

struct Stream;
struct Capture;

// The point at which a stream has done its first `count` pieces of work.
struct Position {
  Stream* stream = nullptr;
  std::uint64_t count = 0;
};

struct Work {
  std::function<cudaError_t()> run;
  Position after = {};
};

// How much of each stream's captured work comes before some point.
using Progress = std::map<const Stream*, std::size_t>;

struct Stream {
  int device = 0;
  int priority = 0;
  std::deque<Work> queue = {};
  std::uint64_t done = 0;
  std::uint64_t last_used = 0;
  int queries = 0;
  bool wait_counted = false;  // a pageable copy has counted the wait that usually follows it
  std::shared_ptr<Capture> capture = {};
  Progress captured = {};
  Position end() { return {this, done + queue.size()}; }
};

Stream& stream_at(cudaStream_t handle);
cudaError_t enqueue(Stream& stream, Work work);
// Runs the work that a position depends on, and no other.
cudaError_t run_until(Position position);
cudaError_t finish_device(int device);

// capture.cpp

cudaError_t capture_work(Stream& stream, Work work);
// A stream waits for an event that was recorded in `capture`, or outside any if that is null.
cudaError_t capture_wait(Stream& stream, const std::shared_ptr<Capture>& capture,
                         const Progress& progress);
// Spoils a capture, and returns the error that the offending call gives.
cudaError_t spoil(Capture& capture, cudaError_t error = cudaErrorStreamCaptureUnsupported);
// Fails if a capture forbids this thread to wait or to allocate.
cudaError_t check_no_capture();

}  // namespace emulated
