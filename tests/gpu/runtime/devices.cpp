// Which devices there are and which is current, for the runtime's calls and the driver's; and the
// refusal of kernels that nvcc compiled.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "state.h"

namespace emulated {
namespace {

std::array<Device, 16> devices;
thread_local int current = -1;  // no context, which the runtime takes for device 0

// Each kernel's address and name, as the libraries register them when they load.
auto& compiled_kernels = *new std::vector<std::pair<const void*, const char*>>;

bool exists(int device) { return 0 <= device && device < device_count(); }

// An H100's, where a caller might size a grid by them.
cudaDeviceProp properties_of(int device) {
  cudaDeviceProp gpu{};
  std::snprintf(gpu.name, sizeof gpu.name, "Emulated device");
  gpu.uuid.bytes[0] = static_cast<char>(device + 1);
  gpu.major = 9;
  gpu.totalGlobalMem = memory_limit();
  gpu.multiProcessorCount = 132;
  gpu.warpSize = 32;
  gpu.maxThreadsPerBlock = 1024;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.regsPerMultiprocessor = 64 << 10;
  gpu.l2CacheSize = 50 << 20;
  gpu.unifiedAddressing = gpu.canMapHostMemory = 1;
  gpu.pciBusID = device;
  return gpu;
}

cudaError_t launch_compiled(const void* kernel) {
  return call("cudaLaunchKernel", [&] {
    const auto found = std::find_if(compiled_kernels.begin(), compiled_kernels.end(),
                                    [&](const auto& known) { return known.first == kernel; });
    const std::string name = found != compiled_kernels.end() ? found->second : "a kernel";
    // That is torch.cuda._sleep, and every stream here is already as late as it can be.
    if (name.find("spin_kernel") != std::string::npos) return cudaSuccess;
    report_fault("only a GPU can run " + name + "; tests/gpu/aten must stand in for its operator");
    return cudaErrorNoKernelImageForDevice;
  });
}

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

int device_count() {
  static const auto count = std::min(setting("KHOP_EMULATED_DEVICES", 2), devices.size());
  return static_cast<int>(count);
}

Device& device_at(int index) { return devices.at(index); }

int current_device() {
  current = std::max(current, 0);
  devices[current].started = true;
  return current;
}

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] {
    *count = device_count();
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] {
    *device = std::max(current, 0);
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    current = device;
    devices[device].started = true;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return call(__func__, [&] {
    *prop = properties_of(device);
    return exists(device) ? cudaSuccess : cudaErrorInvalidDevice;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  return call(__func__, [&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    const cudaDeviceProp gpu = properties_of(device);
    const std::map<cudaDeviceAttr, int> known{
        {cudaDevAttrComputeCapabilityMajor, gpu.major},
        {cudaDevAttrMultiProcessorCount, gpu.multiProcessorCount},
        {cudaDevAttrWarpSize, gpu.warpSize},
        {cudaDevAttrMaxThreadsPerBlock, gpu.maxThreadsPerBlock},
        {cudaDevAttrMaxThreadsPerMultiProcessor, gpu.maxThreadsPerMultiProcessor},
        {cudaDevAttrMaxSharedMemoryPerBlock, gpu.sharedMemPerBlock},
        {cudaDevAttrL2CacheSize, gpu.l2CacheSize},
        {cudaDevAttrUnifiedAddressing, 1},
        {cudaDevAttrCanMapHostMemory, 1},
        {cudaDevAttrHostRegisterSupported, 1},
        {cudaDevAttrHostRegisterReadOnlySupported, 1}};
    *value = known.contains(attr) ? known.at(attr) : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int device, int peerDevice) {
  return call(__func__, [&] {
    *canAccessPeer = device != peerDevice ? 1 : 0;
    return exists(device) && exists(peerDevice) ? cudaSuccess : cudaErrorInvalidDevice;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned) {
  return call(__func__, [&] {
    if (!exists(peerDevice) || peerDevice == current_device()) return cudaErrorInvalidDevice;
    DeviceSet& peers = devices[current].peers;
    if ((peers & only(peerDevice)) != 0) return cudaErrorPeerAccessAlreadyEnabled;
    peers |= only(peerDevice);
    return cudaSuccess;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void*) {
  return call(__func__, [&] {
    *attr = {};
    return cudaSuccess;
  });
}

// torch insists on finding some entry points that it then never calls.
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* driverStatus) {
  *funcPtr = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), symbol);
  if (*funcPtr == nullptr) *funcPtr = reinterpret_cast<void*>(&unsupported);
  if (driverStatus != nullptr) *driverStatus = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  *pctx = current < 0 ? nullptr : reinterpret_cast<CUcontext>(&devices[current]);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  current = ctx == nullptr ? -1 : static_cast<int>(reinterpret_cast<Device*>(ctx) - devices.data());
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
  if (!exists(dev)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = 0;
  *active = devices[dev].started ? 1 : 0;
  return CUDA_SUCCESS;
}

cudaError_t cudaLaunchKernel(const void* func, dim3, dim3, void**, std::size_t, cudaStream_t) {
  return launch_compiled(func);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* func, void**) {
  return launch_compiled(func);
}

// What nvcc turns a kernel and its <<<>>> into. Arguments that are not used are left out.
// NOLINTBEGIN(clang-diagnostic-reserved-identifier, readability-identifier-naming)
void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name) {
  compiled_kernels.emplace_back(kernel, name);
}
unsigned __cudaPushCallConfiguration() { return 0; }
cudaError_t __cudaPopCallConfiguration() { return cudaSuccess; }
cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void* kernel) { return launch_compiled(kernel); }
// NOLINTEND(clang-diagnostic-reserved-identifier, readability-identifier-naming)

}  // extern "C"
}  // namespace emulated
