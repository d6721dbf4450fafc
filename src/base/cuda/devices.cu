// Which GPUs there are, how they are linked, and memory that they share.
#include <dlfcn.h>

#include <cstring>
#include <mutex>

#include "base/cuda/api.cuh"
#include "khop/base/error.h"

namespace khop {
namespace {

__global__ void probe() {}

std::string version_name(int version) { return join(version / 1000, ".", version % 1000 / 10); }

// Asks the driver's management library, since peer access also works over PCIe and says nothing
// about speed. Without the library no link counts as NVLink.
void find_nvlinks(Topology& links) {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (library == nullptr) return;
  const auto start = reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
  const auto stop = reinterpret_cast<int (*)()>(dlsym(library, "nvmlShutdown"));
  const auto by_bus = reinterpret_cast<int (*)(const char*, void**)>(
      dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"));
  const auto status_of =
      reinterpret_cast<int (*)(void*, void*, int, int*)>(dlsym(library, "nvmlDeviceGetP2PStatus"));
  if (!start || !stop || !by_bus || !status_of || start() != 0) return;
  const Owner session(library, [stop](void*) { stop(); });

  constexpr int kNvlinkCapability = 2;  // NVML_P2P_CAPS_INDEX_NVLINK
  std::vector<void*> handles(links.size());
  for (std::size_t device = 0; device < links.size(); ++device) {
    char bus[32] = {};
    KHOP_CUDA_CHECK(cudaDeviceGetPCIBusId(bus, sizeof bus, static_cast<int>(device)));
    if (by_bus(bus, &handles[device]) != 0) return;
  }
  for (std::size_t from = 0; from < links.size(); ++from) {
    for (std::size_t to = 0; to < links.size(); ++to) {
      int status = -1;
      links[from][to].nvlink =
          from != to && status_of(handles[from], handles[to], kNvlinkCapability, &status) == 0 &&
          status == 0;
    }
  }
}

}  // namespace

GpuStatus gpu_status() {
  GpuStatus status{join("CUDA ", version_name(CUDART_VERSION), " for ", KHOP_CUDA_ARCHITECTURES)};
  int driver = 0;
  KHOP_CUDA_CHECK(cudaDriverGetVersion(&driver));
  const cudaError_t counted = cudaGetDeviceCount(&status.devices);
  if (counted == cudaSuccess) return status;
  cudaGetLastError();
  status.devices = 0;
  if (driver == 0) {
    status.problem = "no NVIDIA driver is installed";
  } else if (counted == cudaErrorInsufficientDriver) {
    status.problem =
        join("the driver supports CUDA ", version_name(driver), ", too old for this build's ",
             version_name(CUDART_VERSION), "; update it, or rebuild khop with an older nvcc");
  } else {
    status.problem = cudaGetErrorString(counted);
  }
  return status;
}

void check_gpu_supported(Device device) {
  const cuda::OnDevice on_device(device);
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  if (status == cudaSuccess) return;
  cudaGetLastError();
  cudaDeviceProp gpu{};
  KHOP_CUDA_CHECK(cudaGetDeviceProperties(&gpu, device.cuda_index));
  fail<CudaError>(device.name(), " (", gpu.name, ") is sm_", gpu.major, gpu.minor,
                  ", which cannot run this build for ", KHOP_CUDA_ARCHITECTURES, " (",
                  cudaGetErrorString(status), "); reinstall khop on this machine");
}

Array<std::uint8_t> allocate_shared(const Context& context, Offset bytes) {
  const Device device = context.device;
  const cuda::OnDevice on_device(device);
  void* start = nullptr;
  // Whole 2 MiB blocks, or an exported handle would expose neighbouring allocations.
  constexpr Offset kBlock = Offset{2} << 20;
  KHOP_CUDA_CHECK(cudaMalloc(&start, (bytes / kBlock + 1) * kBlock));
  return {Owner(start, [device](void* held) { cuda::release_after_work(device, cudaFree, held); }),
          static_cast<std::uint8_t*>(start), bytes, device};
}

void enable_peer_access(const Context& context, Device peer) {
  const cuda::OnDevice on_device(context.device);
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer.cuda_index, 0);
  if (status != cudaErrorPeerAccessAlreadyEnabled)
    cuda::check(status, "cudaDeviceEnablePeerAccess");
  cudaGetLastError();
}

std::vector<std::uint8_t> export_shared(const Array<std::uint8_t>& memory) {
  static std::mutex mutex;
  static auto* const exported = new std::vector<Owner>;
  const cuda::OnDevice on_device(memory.device());
  cudaIpcMemHandle_t handle{};
  KHOP_CUDA_CHECK(cudaIpcGetMemHandle(&handle, memory.begin()));
  const std::lock_guard lock(mutex);
  exported->push_back(memory.owner());
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(&handle);
  return {bytes, bytes + sizeof handle};
}

Array<std::uint8_t> open_shared(const Context& context,
                                const std::vector<std::uint8_t>& bytes_of_handle, Offset bytes) {
  cudaIpcMemHandle_t handle{};
  require(bytes_of_handle.size() == sizeof handle, "a CUDA IPC handle has ", sizeof handle,
          " bytes");
  std::memcpy(&handle, bytes_of_handle.data(), sizeof handle);
  const Device device = context.device;
  const cuda::OnDevice on_device(device);
  void* start = nullptr;
  KHOP_CUDA_CHECK(cudaIpcOpenMemHandle(&start, handle, cudaIpcMemLazyEnablePeerAccess));
  return {Owner(start,
                [device](void* held) {
                  cuda::release_after_work(device, cudaIpcCloseMemHandle, held);
                }),
          static_cast<std::uint8_t*>(start), bytes, device};
}

Topology gpu_topology() {
  int count = 0;
  KHOP_CUDA_CHECK(cudaGetDeviceCount(&count));
  Topology links(count, std::vector<GpuLink>(count));
  for (int from = 0; from < count; ++from) {
    for (int to = 0; to < count; ++to) {
      int accessible = 0;
      if (from != to) KHOP_CUDA_CHECK(cudaDeviceCanAccessPeer(&accessible, from, to));
      links[from][to].peer_access = accessible != 0;
    }
  }
  find_nvlinks(links);
  return links;
}

}  // namespace khop
