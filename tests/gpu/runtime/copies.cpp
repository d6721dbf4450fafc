// Copies and fills. Between device and page-locked memory they are queued like kernels. An upload
// from pageable memory reads it at once, and a download to it blocks; either counts as a host wait,
// since CUDA may make it one.
#include <cstring>

#include "state.h"

namespace emulated {
namespace {

// One end of a copy.
struct End {
  End(const void* address, std::size_t size) : start(number_of(address)), bytes(size) {
    on_device = in_device_space(start);
    const Range* range = on_device ? device_range(start) : locked_range(start);
    pageable = !on_device && range == nullptr;
    valid = pageable || (range != nullptr && range->holds(start, bytes));
    if (on_device && valid) owner = only(range->device);
  }

  // Whether it has been freed or unlocked since the copy was queued.
  bool gone() const {
    const End now(pointer_to(start), bytes);
    return !pageable && (now.pageable || !now.valid);
  }

  std::uintptr_t start;
  std::size_t bytes;
  bool on_device;
  bool pageable;
  bool valid;
  DeviceSet owner = 0;
};

cudaError_t too_late() {
  report_fault("memory was freed or unlocked before a queued copy or fill had used it");
  return cudaErrorIllegalAddress;
}

cudaError_t transfer(const End& to, const End& from, const void* source) {
  if (to.gone() || from.gone()) return too_late();
  expose(to.owner | from.owner);
  std::memmove(pointer_to(to.start), source, to.bytes);
  return cudaSuccess;
}

cudaError_t copy(const End& to, const End& from, cudaMemcpyKind kind, cudaStream_t handle) {
  if (to.bytes == 0) return cudaSuccess;
  const auto direction = from.on_device
                             ? (to.on_device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
                             : (to.on_device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
  if (!to.valid || !from.valid || (kind != cudaMemcpyDefault && kind != direction))
    return cudaErrorInvalidValue;
  const std::string name =
      std::string(from.on_device ? "device" : "host") + " to " + (to.on_device ? "device" : "host");
  count("copy", name, handle);

  Stream& stream = stream_at(handle);
  const auto* source = static_cast<const char*>(pointer_to(from.start));
  if (!to.pageable && !from.pageable && direction != cudaMemcpyHostToHost)
    return enqueue(stream, {[=] { return transfer(to, from, source); }});

  if (stream.capture) return spoil(*stream.capture);
  count("wait", "pageable copy, " + name, handle);
  cudaError_t status = cudaSuccess;
  if (to.on_device) {
    status = enqueue(stream, {[to, from, staged = std::string(source, from.bytes)] {
                       return transfer(to, from, staged.data());
                     }});
  } else {
    status = run_until(stream.end());
    if (status == cudaSuccess) status = transfer(to, from, source);
  }
  stream.wait_counted = true;
  return status;
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] { return copy({dst, count}, {src, count}, kind, stream); });
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int, const void* src, int, std::size_t count,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(dst, src, count, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  return call(__func__, [&] {
    const End to(devPtr, count);
    if (count == 0) return cudaSuccess;
    if (to.pageable || !to.valid) return cudaErrorInvalidValue;
    emulated::count("memset", "cudaMemsetAsync", stream);
    return enqueue(stream_at(stream), {[=] {
                     if (to.gone()) return too_late();
                     expose(to.owner);
                     std::memset(devPtr, value, count);
                     return cudaSuccess;
                   }});
  });
}

}  // extern "C"
}  // namespace emulated
