// runtime.h's calls of the CUDA runtime. It has no device code, so a host compiler can build it.
#include <cuda.h>
#include <dlfcn.h>

#include "base/cuda/api.cuh"
#include "base/cuda/runtime.h"
#include "khop/base/error.h"

namespace khop::cuda {
namespace {

// Null without a driver. The library is found at run time, so that khop loads without one.
template <class Function>
Function* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver != nullptr ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
}

bool is_page_locked(const void* address) {
  cudaPointerAttributes attributes{};
  KHOP_CUDA_CHECK(cudaPointerGetAttributes(&attributes, address));
  return attributes.type == cudaMemoryTypeHost;
}

// Whether one allocation or registration that someone else made holds the whole range.
bool is_locked_already(void* start, Offset bytes) {
  static auto* const query =
      driver_function<decltype(cuPointerGetAttribute)>("cuPointerGetAttribute");
  if (!is_page_locked(start)) return false;
  void* address = nullptr;
  KHOP_CUDA_CHECK(cudaHostGetDevicePointer(&address, start, 0));
  const auto first = reinterpret_cast<CUdeviceptr>(address);
  CUdeviceptr base = 0;
  std::size_t size = 0;
  return query != nullptr &&
         query(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, first) == CUDA_SUCCESS &&
         query(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, first) == CUDA_SUCCESS &&
         first + bytes <= base + size;
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail<CudaError>("CUDA failed in ", call, ": ", cudaGetErrorString(status), " (",
                  cudaGetErrorName(status), "); `khop doctor` checks the set-up");
}

OnDevice::OnDevice(Device device) {
  static auto* const get_current = driver_function<int(void**)>("cuCtxGetCurrent");
  if (get_current == nullptr || get_current(&previous_) != 0) previous_ = nullptr;
  KHOP_CUDA_CHECK(cudaSetDevice(device.cuda_index));
}

OnDevice::~OnDevice() {
  static auto* const set_current = driver_function<int(void*)>("cuCtxSetCurrent");
  if (set_current != nullptr) set_current(previous_);
}

void finish_work() noexcept {
  static auto* const state_of =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError();
  for (int gpu = 0; gpu < count && state_of != nullptr; ++gpu) {
    unsigned flags = 0;
    int started = 0;
    if (state_of(gpu, &flags, &started) != CUDA_SUCCESS || started == 0) continue;
    release_on<int>(
        {gpu}, [](int) { return cudaDeviceSynchronize(); }, 0);
  }
}

void copy(const Context& context, void* to, const void* from, Offset bytes) {
  if (bytes == 0) return;
  const OnDevice on_device(context.device);
  KHOP_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(context)));
}

void fill(const Context& context, void* to, int byte, Offset bytes) {
  if (bytes == 0) return;
  const OnDevice on_device(context.device);
  KHOP_CUDA_CHECK(cudaMemsetAsync(to, byte, bytes, stream_of(context)));
}

Event record_event(const Context& context) {
  const OnDevice on_device(context.device);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  KHOP_CUDA_CHECK(cudaStreamIsCapturing(stream_of(context), &capture));
  if (capture != cudaStreamCaptureStatusNone) {
    fail<CudaError>(
        "this step cannot be captured, because the host takes part in it: it reads a staged table, "
        "drops a graph's self-loops, or counts degrees in a timed or filtered sample");
  }
  cudaEvent_t event = nullptr;
  KHOP_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const Device device = context.device;
  const Owner owner(event,
                    [device](cudaEvent_t held) { release_on(device, cudaEventDestroy, held); });
  KHOP_CUDA_CHECK(cudaEventRecord(event, stream_of(context)));
  return {[owner, event, device] {
            const OnDevice waiting_on(device);
            KHOP_CUDA_CHECK(cudaEventSynchronize(event));
          },
          [owner, event, device] {
            const OnDevice asking_on(device);
            const cudaError_t status = cudaEventQuery(event);
            if (status != cudaErrorNotReady) check(status, "cudaEventQuery");
            if (status != cudaSuccess) cudaGetLastError();
            return status == cudaSuccess;
          }};
}

Owner allocate_pinned(const Context& context, Offset bytes) {
  if (bytes == 0) return {};
  const OnDevice on_device(context.device);
  void* start = nullptr;
  KHOP_CUDA_CHECK(cudaHostAlloc(&start, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
  return {start, [device = context.device](void* held) {
            release_after_work(device, cudaFreeHost, held);
          }};
}

Owner lock_pages(const Context& context, void* start, Offset bytes) {
  const OnDevice on_device(context.device);
  Owner lock;
  if (is_locked_already(start, bytes)) {
    // Its owner knows nothing of the kernels that read it, and may reuse it at once.
    lock = {start, [](void*) { finish_work(); }};
  } else {
    // One call for the whole range, since a copy that spans two registrations can fail. A read-only
    // lock works on read-only maps too, but not every system has it. Either kind can make Linux
    // copy the pages of a private map.
    constexpr unsigned kFlags = cudaHostRegisterPortable | cudaHostRegisterMapped;
    if (cudaHostRegister(start, bytes, kFlags | cudaHostRegisterReadOnly) != cudaSuccess) {
      cudaGetLastError();
      KHOP_CUDA_CHECK(cudaHostRegister(start, bytes, kFlags));
    }
    lock = {start, [device = context.device](void* held) {
              release_after_work(device, cudaHostUnregister, held);
            }};
  }
  void* address = nullptr;
  KHOP_CUDA_CHECK(cudaHostGetDevicePointer(&address, start, 0));
  return {lock, address};
}

}  // namespace khop::cuda
