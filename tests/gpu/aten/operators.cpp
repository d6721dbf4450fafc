// torch's CUDA operators on the emulated device: each is its CPU kernel, queued on the current
// stream. A dry run on blank CPU tensors raises the errors that CUDA raises at once, and gives the
// shapes of the results.
//
// This is one translation unit, because torch's headers take most of the time to compile.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/copy_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "../runtime/launch.h"
#include "rules.h"

namespace emulated {
namespace {

using c10::DispatchKey;
using Memory = StandIns::Memory;

// Keeps a scope's calls from autograd, autocast, profilers and every mode written in Python,
// whatever the thread was doing when it came to wait.
class Plain {
  static c10::DispatchKeySet excluded() {
    return c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
           c10::python_ks;
  }
  c10::impl::ForceDispatchKeyGuard keys_{c10::DispatchKeySet(DispatchKey::BackendSelect),
                                         excluded()};
  at::DisableRecordFunctionGuard profilers_;
};

// An operator's use of random numbers, which come from the CUDA generator's seed and offset.
class Randomness {
 public:
  Randomness() = default;
  Randomness(const c10::OperatorHandle& op, const Values& arguments) {
    if (!op.hasTag(at::Tag::nondeterministic_seeded)) return;
    at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator();
    for (const c10::IValue& value : arguments) {
      if (value.isGenerator()) generator = value.toGenerator();
    }
    auto* on_device = at::check_generator<at::CUDAGeneratorImpl>(generator);
    const std::lock_guard lock(generator.mutex());
    state_ = on_device->philox_cuda_state(4);
  }

  // A captured kernel finds these in device memory, where each replay puts new ones.
  std::optional<std::uint64_t> seed() const {
    if (!state_) return {};
    const at::PhiloxCudaState& state = *state_;
    const std::uint64_t seed = state.captured_ ? *state.seed_.ptr : state.seed_.val;
    const std::uint64_t offset =
        state.captured_ ? *state.offset_.ptr + state.offset_intragraph_ : state.offset_.val;
    return (seed * 0x9e3779b97f4a7c15 + offset) * 0xbf58476d1ce4e5b9 >> 32;
  }

 private:
  std::optional<at::PhiloxCudaState> state_;
};

// Runs an operator on CPU tensors, and leaves the CPU's own random numbers as they were.
Values run_on_cpu(const c10::OperatorHandle& op, Values stack, std::optional<std::uint64_t> seed) {
  const Plain plain;
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) {
    op.callBoxed(stack);
    return stack;
  }
  const at::Generator own = at::detail::createCPUGenerator(seed.value_or(0));
  if (const auto index = op.schema().argumentIndexWithName("generator")) {
    stack[*index] = own;
    op.callBoxed(stack);
  } else {
    TORCH_CHECK(name_of(op) == "native_dropout", op.operator_name().name, " takes no generator");
    const at::Tensor input = stack[0].toTensor();
    const double kept = stack[2].isNone() || stack[2].toBool() ? 1 - stack[1].toDouble() : 1;
    const at::Tensor mask = input.new_empty(input.sizes(), at::kBool).bernoulli_(kept, own);
    stack = {input.mul(mask).mul_(kept > 0 ? 1 / kept : 0), mask};
  }
  return stack;
}

struct Run {
  Values arguments;
  Values results;
};

// Zeros suit indices, and ones suit divisors. Nothing, if the operator takes neither.
std::optional<Run> dry_run(const c10::OperatorHandle& op, const Values& arguments) {
  for (const bool ones : {false, true}) {
    StandIns blank(Memory::kBlank);
    const Values stand_ins = mapped(arguments, std::ref(blank));
    try {
      for (const at::Tensor& tensor : tensors_in(arguments)) {
        if (ones && tensor.is_cuda()) blank(tensor).fill_(1);
      }
      if (name_of(op) == "repeat_interleave" && stand_ins[0].toTensor().numel() > 0)
        stand_ins[0].toTensor().select(0, 0).fill_(stand_ins[1].toInt());  // they sum to the size
      return Run{stand_ins, run_on_cpu(op, stand_ins, {})};
    } catch (const std::exception&) {
      continue;
    }
  }
  return {};
}

// The device's results, given the CPU's: an argument where the CPU returned one, or else `make`'s.
Values results_like(const Run& run, const Values& arguments, const TensorMap& make) {
  const auto originals = tensors_in(arguments);
  const auto stand_ins = tensors_in(run.arguments);
  return mapped(run.results, [&](const at::Tensor& result) {
    for (std::size_t i = 0; i < originals.size(); ++i) {
      if (result.is_same(stand_ins[i]) && originals[i].is_cuda()) return originals[i];
    }
    return make(result);
  });
}

// Calls `update` with each tensor that the operator writes, and its stand-in.
void each_written(const c10::OperatorHandle& op, const Values& arguments, const Run& run,
                  const std::function<void(const at::Tensor&, const at::Tensor&)>& update) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!is_written(op.schema().arguments()[i])) continue;
    const auto originals = tensors_in({arguments[i]});
    const auto stand_ins = tensors_in({run.arguments[i]});
    for (std::size_t j = 0; j < originals.size(); ++j) update(originals[j], stand_ins[j]);
  }
}

Values run_now(const c10::OperatorHandle& op, const Values& arguments, at::Device device) {
  const CountedAsOne counted(c10::cuda::getCurrentCUDAStream(), op.operator_name().name);
  Run run{mapped(arguments, [](const at::Tensor& tensor) { return tensor.cpu(); }), {}};
  run.results = run_on_cpu(op, run.arguments, Randomness(op, arguments).seed());
  each_written(op, arguments, run, [](const at::Tensor& original, const at::Tensor& changed) {
    if (original.layout() == at::kStrided) original.resize_(changed.sizes());
    if (original.is_sparse_csr()) original.resize_as_sparse_(changed.to(original.device()));
    original.copy_(changed);
  });
  return results_like(run, arguments, [&](const at::Tensor& result) { return result.to(device); });
}

Values run_later(const c10::OperatorHandle& op, const Values& arguments, const Run& dry,
                 at::Device device) {
  each_written(op, arguments, dry, [](const at::Tensor& original, const at::Tensor& shaped) {
    if (original.sizes() == shaped.sizes()) return;
    original.resize_(shaped.sizes());
    original.unsafeGetTensorImpl()->set_sizes_and_strides(shaped.sizes(), shaped.strides());
  });
  Values results = results_like(dry, arguments, [&](const at::Tensor& shaped) {
    return at::Tensor(at::detail::empty_strided_cuda(shaped.sizes(), shaped.strides(),
                                                     shaped.scalar_type(), device));
  });

  Kernel kernel{op.operator_name().name, nullptr};
  StandIns views(Memory::kDevice);
  const auto view = [&](const at::Tensor& tensor) {
    if (tensor.is_cuda() && tensor.numel() > 0)
      kernel.parameters.push_back(reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()));
    return views(tensor);
  };
  kernel.run = [op, inputs = mapped(arguments, view), outputs = tensors_in(mapped(results, view)),
                randomness = Randomness(op, arguments)] {
    const Plain plain;
    const auto made = tensors_in(run_on_cpu(op, inputs, randomness.seed()));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].is_same(made.at(i))) outputs[i].copy_(made[i]);
    }
  };
  C10_CUDA_CHECK(launch(c10::cuda::getCurrentCUDAStream(), std::move(kernel)));
  return results;
}

Values run(const c10::OperatorHandle& op, Values arguments) {
  const Plain plain;
  prepare(op, arguments);
  const at::Device named = device_of(op, arguments);
  const c10::DeviceGuard guard(named);
  const at::Device device = guard.current_device();
  const auto dry = waits_for_values(op, arguments) ? std::nullopt : dry_run(op, arguments);
  // After a failed dry run, the real values give the result or the right error.
  return dry ? run_later(op, arguments, *dry, device) : run_now(op, arguments, device);
}

void any_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto first = stack->end() - static_cast<std::ptrdiff_t>(op.schema().arguments().size());
  Values arguments(first, stack->end());
  stack->erase(first, stack->end());
  for (c10::IValue& result : run(op, std::move(arguments))) stack->push_back(std::move(result));
}

// torch's own code makes every copy that needs no kernel, with its own events and waits.
void copy_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const bool non_blocking = stack->back().toBool();
  const at::Tensor from = (stack->end() - 2)->toTensor();
  at::Tensor to = (stack->end() - 3)->toTensor();
  const bool bytes_only = to.is_contiguous() && from.is_contiguous() &&
                          to.sizes() == from.sizes() && to.dtype() == from.dtype() &&
                          to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg();
  if (bytes_only || !to.is_cuda() || !from.is_cuda()) {
    at::native::copy_(to, from, non_blocking);
  } else if (to.device() != from.device()) {
    to.copy_(from.contiguous().to(to.device(), from.scalar_type(), non_blocking));
  } else {
    return any_operator(op, stack);
  }
  stack->resize(stack->size() - 2);
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

// Called once torch is imported, so that these come after every kernel that they replace.
extern "C" void emulated_replace_operators() {
  Silence silence;  // about replacing kernels
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    const auto replace_at = [&](DispatchKey key) {
      library->impl(
          c10::toString(name).c_str(),
          torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<any_operator>()));
    };
    if (needs_dense_stand_in(*op)) replace_at(DispatchKey::CUDA);
    for (const DispatchKey key : {DispatchKey::SparseCUDA, DispatchKey::SparseCsrCUDA}) {
      if (op->hasKernelForDispatchKey(key) && needs_sparse_stand_in(*op)) replace_at(key);
    }
  }
  library->impl("copy_",
                torch::dispatch(DispatchKey::CUDA,
                                torch::CppFunction::makeFromBoxedFunction<copy_operator>()));
}

}  // namespace emulated
