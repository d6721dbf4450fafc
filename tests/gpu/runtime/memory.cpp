// Device memory and page-locked host memory.
//
// Device memory is cut from one reserved span of addresses. None is used twice, and a gap follows
// each allocation, so a stray or stale pointer meets an inaccessible page. So does the host: an
// allocation is accessible only while a device that may read it is working.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <cwchar>

#include "state.h"

namespace emulated {
namespace {

constexpr std::size_t kSpaceBytes = std::size_t{4} << 40;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::uintptr_t kLowestAddress = std::uintptr_t{1} << 32;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

struct Allocation : Range {
  bool accessible = false;
  bool imported = false;
  int file = -1;  // once exported
};

struct Locked : Range {
  bool allocated = false;  // rather than registered
};

struct IpcHandle {
  pid_t process;
  int file;
  int device;
  std::size_t bytes;
};

auto& allocations = *new std::map<std::uintptr_t, Allocation>;
auto& locked = *new std::map<std::uintptr_t, Locked>;
std::atomic<std::uintptr_t> space_start = 0;
std::uintptr_t next_address = 0;
std::atomic<std::size_t> limit = setting("KHOP_EMULATED_MEMORY", std::size_t{8} << 30);
DeviceSet exposed = 0;

std::size_t page_bytes() { return sysconf(_SC_PAGESIZE); }
std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

// A Python that is not position-independent has its heap among the small numbers, where a kernel's
// sizes could not be told from addresses. A page in the heap's way sends malloc elsewhere.
[[gnu::constructor]] void keep_the_heap_high() {
  const std::uintptr_t end = round_up(number_of(sbrk(0)), page_bytes());
  if (end < kLowestAddress) std::ignore = mmap(pointer_to(end), 1, PROT_NONE, kPrivate, -1, 0);
}

template <class Kind>
Kind* find_in(std::map<std::uintptr_t, Kind>& ranges, std::uintptr_t address) {
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return nullptr;
  return (--found)->second.holds(address, 1) ? &found->second : nullptr;
}

bool is_mapped(std::uintptr_t address, std::size_t bytes) {
  const std::size_t before = address % page_bytes();
  return msync(pointer_to(address - before), before + bytes, MS_ASYNC) == 0;
}

// Not a number in any floating-point type, and far too large as an index.
void fill_with_garbage(void* start, std::size_t bytes) {
  static_assert(sizeof(wchar_t) == 4);
  std::wmemset(static_cast<wchar_t*>(start), 0x7ff57ff5, round_up(bytes, 4) / 4);
}

// Null if the addresses have run out.
void* take_addresses(std::size_t bytes) {
  if (space_start == 0) {
    void* space = mmap(nullptr, kSpaceBytes, PROT_NONE, kPrivate, -1, 0);
    if (space == MAP_FAILED) return nullptr;
    next_address = space_start = number_of(space);
  }
  watch_for_bad_accesses();
  const std::uintptr_t start =
      round_up(next_address + page_bytes(), bytes >= kHugePage ? kHugePage : page_bytes());
  if (!in_device_space(start + bytes)) return nullptr;
  next_address = start + bytes;
  return pointer_to(start);
}

cudaError_t release(void* start, bool imported) {
  const auto found = allocations.find(number_of(start));
  if (found == allocations.end() || found->second.imported != imported)
    return cudaErrorInvalidValue;
  const Allocation allocation = found->second;
  allocations.erase(found);
  std::ignore = mmap(start, allocation.bytes, PROT_NONE, kPrivate | MAP_FIXED, -1, 0);
  if (allocation.file >= 0) close(allocation.file);
  if (!imported) device_at(allocation.device).used_bytes -= allocation.bytes;
  return cudaSuccess;
}

// It waits for nothing, since CUDA does not promise to wait for every device.
cudaError_t unlock(void* start, bool allocated) {
  if (const cudaError_t refusal = check_no_capture()) return refusal;
  const auto found = locked.find(number_of(start));
  if (found == locked.end() || found->second.allocated != allocated)
    return allocated ? cudaErrorInvalidValue : cudaErrorHostMemoryNotRegistered;
  if (allocated) munmap(start, found->second.bytes);
  locked.erase(found);
  return cudaSuccess;
}

DeviceSet readable_by(int device) { return only(device) | device_at(device).peers; }

}  // namespace

std::size_t memory_limit() { return limit; }
const Range* device_range(std::uintptr_t address) { return find_in(allocations, address); }
const Range* locked_range(std::uintptr_t address) { return find_in(locked, address); }

bool in_device_space(std::uintptr_t address) {
  return space_start != 0 && address - space_start < kSpaceBytes;
}

void expose(DeviceSet devices) {
  if (devices == exposed) return;
  exposed = devices;
  DeviceSet owners = 0;
  for (int device = 0; device < device_count(); ++device) {
    if ((devices & only(device)) != 0) owners |= readable_by(device);
  }
  for (auto& [start, allocation] : allocations) {
    const bool wanted = (owners & only(allocation.device)) != 0;
    if (wanted == allocation.accessible) continue;
    mprotect(pointer_to(start), allocation.bytes, wanted ? kReadWrite : PROT_NONE);
    allocation.accessible = wanted;
  }
}

std::string objection_to(std::uintptr_t word, int device) {
  if (in_device_space(word)) {
    const Range* range = device_range(word);
    if (range == nullptr || (readable_by(device) & only(range->device)) != 0) return {};
    return "memory of cuda:" + std::to_string(range->device) + ", without peer access";
  }
  // The end of a locked range is as good as its inside.
  const bool fine = word < kLowestAddress || locked_range(word) != nullptr ||
                    locked_range(word - 1) != nullptr || !is_mapped(word, 1);
  return fine ? "" : "host memory that is not page-locked";
}

extern "C" {

cudaError_t cudaMalloc(void** devPtr, std::size_t size) {
  return call(__func__, [&] {
    if (const cudaError_t refusal = check_no_capture()) return refusal;
    const int device = current_device();
    std::size_t& used = device_at(device).used_bytes;
    *devPtr = nullptr;
    if (size == 0) return cudaSuccess;
    if (size > limit || used > limit - size) return cudaErrorMemoryAllocation;
    void* start = take_addresses(size);
    if (start == nullptr || mprotect(start, size, kReadWrite) != 0)
      return cudaErrorMemoryAllocation;
    madvise(start, size, MADV_HUGEPAGE);  // or changing its protection takes most of a test's time
    fill_with_garbage(start, size);
    mprotect(start, size, PROT_NONE);
    allocations[number_of(start)] = {{number_of(start), size, device}};
    used += size;
    *devPtr = start;
    count("malloc", "cudaMalloc", nullptr);
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* devPtr) {
  return call(__func__, [&] {
    if (const cudaError_t refusal = check_no_capture()) return refusal;
    if (devPtr == nullptr) return cudaSuccess;
    const Range* range = device_range(number_of(devPtr));
    if (range == nullptr) return cudaErrorInvalidValue;
    count("wait", "cudaFree", nullptr);
    const cudaError_t status = finish_device(range->device);
    const cudaError_t released = release(devPtr, false);
    return status != cudaSuccess ? status : released;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call(__func__, [&] {
    *total = limit;
    *free = *total - std::min(*total, device_at(current_device()).used_bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** pHost, std::size_t size, unsigned) {
  return call(__func__, [&] {
    if (const cudaError_t refusal = check_no_capture()) return refusal;
    *pHost = nullptr;
    if (size == 0) return cudaSuccess;
    void* start = mmap(nullptr, size, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
    fill_with_garbage(start, size);
    locked[number_of(start)] = {{number_of(start), size, current_device()}, true};
    *pHost = start;
    count("malloc", "cudaHostAlloc", nullptr);
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* ptr) {
  return call(__func__, [&] { return ptr == nullptr ? cudaSuccess : unlock(ptr, true); });
}

cudaError_t cudaHostRegister(void* ptr, std::size_t size, unsigned) {
  return call(__func__, [&] {
    if (const cudaError_t refusal = check_no_capture()) return refusal;
    const std::uintptr_t start = number_of(ptr);
    if (size == 0 || in_device_space(start) || !is_mapped(start, size))
      return cudaErrorInvalidValue;
    const auto next = locked.lower_bound(start);
    if (locked_range(start) != nullptr || (next != locked.end() && next->first < start + size))
      return cudaErrorHostMemoryAlreadyRegistered;
    locked[start] = {{start, size, current_device()}};
    return cudaSuccess;
  });
}

cudaError_t cudaHostUnregister(void* ptr) {
  return call(__func__, [&] { return unlock(ptr, false); });
}

cudaError_t cudaHostGetDevicePointer(void** pDevice, void* pHost, unsigned) {
  return call(__func__, [&] {
    *pDevice = pHost;
    return locked_range(number_of(pHost)) != nullptr ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  return call(__func__, [&] {
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    const Range* on_host = locked_range(number_of(ptr));
    if (const Range* range = on_host != nullptr ? on_host : device_range(number_of(ptr))) {
      attributes->type = on_host != nullptr ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
      attributes->device = range->device;
      attributes->devicePointer = const_cast<void*>(ptr);
      if (on_host != nullptr) attributes->hostPointer = attributes->devicePointer;
    }
    return cudaSuccess;
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  const cudaError_t status = call(__func__, [&] {
    const Range* range = in_device_space(ptr) ? device_range(ptr) : locked_range(ptr);
    const bool wants_start = attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
    if (range == nullptr || (!wants_start && attribute != CU_POINTER_ATTRIBUTE_RANGE_SIZE))
      return cudaErrorInvalidValue;
    *static_cast<std::size_t*>(data) = wants_start ? range->start : range->bytes;
    return cudaSuccess;
  });
  return status == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// An allocation moves into a file when it is first exported, so that the others need no descriptor.
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* devPtr) {
  return call(__func__, [&] {
    const auto found = allocations.find(number_of(devPtr));
    if (found == allocations.end() || found->second.imported) return cudaErrorInvalidValue;
    Allocation& allocation = found->second;
    if (allocation.file < 0) {
      expose(only(allocation.device));
      allocation.file = memfd_create("emulated device memory", MFD_CLOEXEC);
      const auto bytes = static_cast<ssize_t>(allocation.bytes);
      if (write(allocation.file, devPtr, bytes) != bytes) return cudaErrorMapBufferObjectFailed;
      if (mmap(devPtr, bytes, kReadWrite, MAP_SHARED | MAP_FIXED, allocation.file, 0) != devPtr) {
        return cudaErrorMapBufferObjectFailed;
      }
    }
    const IpcHandle made{getpid(), allocation.file, allocation.device, allocation.bytes};
    *handle = {};
    std::memcpy(handle, &made, sizeof made);
    return cudaSuccess;
  });
}

cudaError_t cudaIpcOpenMemHandle(void** devPtr, cudaIpcMemHandle_t handle, unsigned) {
  return call(__func__, [&] {
    IpcHandle given{};
    std::memcpy(&given, &handle, sizeof given);
    if (given.process == getpid()) return cudaErrorDeviceUninitialized;
    const auto path =
        "/proc/" + std::to_string(given.process) + "/fd/" + std::to_string(given.file);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return cudaErrorInvalidResourceHandle;
    void* start = take_addresses(given.bytes);
    const bool mapped = start != nullptr && mmap(start, given.bytes, PROT_NONE,
                                                 MAP_SHARED | MAP_FIXED, file, 0) == start;
    close(file);
    if (!mapped) return cudaErrorMemoryAllocation;
    allocations[number_of(start)] = {{number_of(start), given.bytes, given.device}, false, true};
    if (given.device != current_device()) device_at(current_device()).peers |= only(given.device);
    *devPtr = start;
    return cudaSuccess;
  });
}

cudaError_t cudaIpcCloseMemHandle(void* devPtr) {
  return call(__func__, [&] { return release(devPtr, true); });
}

// Returns the limit that held before.
std::size_t emulated_set_memory_limit(std::size_t bytes) { return limit.exchange(bytes); }

}  // extern "C"
}  // namespace emulated
