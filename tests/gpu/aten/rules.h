// How each of torch's operators behaves on a GPU: which need a stand-in, which wait for the device,
// and which tensors they accept.
#pragma once

#include <set>
#include <string_view>

#include "arguments.h"

namespace emulated {

using Names = std::set<std::string_view>;

// Without its namespace and its overload.
inline std::string_view name_of(const c10::OperatorHandle& op) {
  const std::string_view name = op.operator_name().name;
  return name.substr(name.find("::") + 2);
}

inline bool needs_dense_stand_in(const c10::OperatorHandle& op) {
  // These launch nothing, so torch's own code runs.
  static const Names kReal{"_efficientzerotensor",
                           "_fused_sdp_choice",
                           "_local_scalar_dense",
                           "empty",
                           "empty_strided",
                           "is_set_to",
                           "record_stream",
                           "resize_",
                           "set_"};
  for (const c10::Argument& result : op.schema().returns()) {
    if (result.alias_info() != nullptr && !is_written(result)) return false;  // a view
  }
  return op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) && !kReal.contains(name_of(op));
}

// The other operators on sparse tensors are written in terms of these and the dense ones.
inline bool needs_sparse_stand_in(const c10::OperatorHandle& op) {
  static const Names kLaunching{"_coalesce",
                                "_to_dense",
                                "_to_sparse",
                                "_to_sparse_csc",
                                "_to_sparse_csr",
                                "add",
                                "add_",
                                "addmm",
                                "addmm_",
                                "addmv",
                                "bmm",
                                "index_select",
                                "mm",
                                "mul",
                                "mul_",
                                "sparse_mask",
                                "sparse_sampled_addmm",
                                "sum"};
  return kLaunching.contains(name_of(op));
}

inline bool has_mask(const c10::IValue& indices) {
  for (const at::Tensor& index : tensors_in({indices})) {
    if (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte) return true;
  }
  return false;
}

// Whether the host needs the device's values to go on, as for the size of a result.
inline bool waits_for_values(const c10::OperatorHandle& op, const Values& arguments) {
  const std::string_view name = name_of(op);
  if (name == "index") return has_mask(arguments[1]);
  if (name == "repeat_interleave") return arguments[1].isNone();
  if (name == "_index_put_impl_") {  // one host value under a mask is a masked fill
    const at::Tensor& value = arguments[2].toTensor();
    return has_mask(arguments[1]) &&
           (value.is_cuda() || value.numel() != 1 || arguments[3].toBool());
  }
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    if (tensor.layout() != at::kStrided) return true;
  }
  return name.starts_with("_to_sparse") || op.hasTag(at::Tag::dynamic_output_shape) ||
         op.hasTag(at::Tag::data_dependent_output);
}

// The one device of the arguments. Only a number that is not written may be a host tensor.
inline at::Device device_of(const c10::OperatorHandle& op, const Values& arguments) {
  std::optional<at::Device> common;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& declared = op.schema().arguments()[i];
    if (arguments[i].isDevice()) return arguments[i].toDevice();
    for (const at::Tensor& tensor : tensors_in({arguments[i]})) {
      const bool by_value =
          (tensor.dim() == 0 && !is_written(declared)) || declared.name() == "scalars";
      if (tensor.is_cpu() && by_value) continue;
      TORCH_CHECK(!common || *common == tensor.device(),
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *common, " and ", tensor.device(), " (in ", op.operator_name().name, ")");
      common = tensor.device();
    }
  }
  TORCH_CHECK(common && common->is_cuda(), "Expected all tensors to be on the same device (in ",
              op.operator_name().name, ")");
  return *common;
}

// Does what CUDA's versions of a few operators do before their kernel, and the CPU's do not.
inline void prepare(const c10::OperatorHandle& op, Values& arguments) {
  const std::string_view name = name_of(op);
  if ((name == "index" || name == "_index_put_impl_") && arguments[0].toTensor().is_cuda()) {
    const at::Device device = arguments[0].toTensor().device();
    arguments[1] = mapped(arguments[1], [&](const at::Tensor& index) {
      return index.is_cpu() ? index.to(device) : index;
    });
  } else if ((name == "_softmax" || name == "_log_softmax") && arguments[2].toBool()) {
    arguments[0] = arguments[0].toTensor().to(at::kFloat);  // half_to_float
    arguments[2] = false;
  }
}

}  // namespace emulated
