// The tensors among an operator's arguments, and CPU tensors that stand in for them.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>

#include <cstdlib>
#include <map>

namespace emulated {

using Values = std::vector<c10::IValue>;
using TensorMap = std::function<at::Tensor(const at::Tensor&)>;

// The same value with each tensor in it replaced. A CUDA device becomes the CPU.
inline c10::IValue mapped(const c10::IValue& value, const TensorMap& replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (value.isDevice()) return at::Device(at::kCPU);
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(mapped(item, replace));
  return list;
}

inline Values mapped(const Values& values, const TensorMap& replace) {
  Values result;
  for (const c10::IValue& value : values) result.push_back(mapped(value, replace));
  return result;
}

inline std::vector<at::Tensor> tensors_in(const Values& values) {
  std::vector<at::Tensor> tensors;
  mapped(values, [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// Makes CPU tensors that are laid out like the device's, and share storage where those do.
class StandIns {
 public:
  enum class Memory {
    kBlank,   // fresh zeros
    kDevice,  // the device's own, which they do not keep alive, so that an early free shows
  };
  explicit StandIns(Memory memory) : memory_(memory) {}

  at::Tensor operator()(const at::Tensor& tensor) {
    at::Tensor& made = tensors_[tensor.unsafeGetTensorImpl()];
    if (made.defined()) return made;
    // A kernel takes a host tensor by value, and the clone has no Python object to release.
    if (!tensor.is_cuda()) return made = tensor.clone();
    c10::Storage& storage = storages_[tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = storage_like(tensor.storage());
    made = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
    made.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
    made._set_conj(tensor.is_conj());
    made._set_neg(tensor.is_neg());
    return made;
  }

 private:
  c10::Storage storage_like(const c10::Storage& storage) const {
    const std::size_t bytes = storage.nbytes();
    if (memory_ == Memory::kDevice)
      return {{}, bytes, at::DataPtr(const_cast<void*>(storage.data()), at::kCPU)};
    void* zeros = std::calloc(bytes + 1, 1);  // which leaves a large table's pages untouched
    return {
        {}, bytes, at::DataPtr(zeros, zeros, std::free, at::kCPU), c10::GetCPUAllocator(), true};
  }

  Memory memory_;
  std::map<const void*, at::Tensor> tensors_;
  std::map<const void*, c10::Storage> storages_;
};

}  // namespace emulated
