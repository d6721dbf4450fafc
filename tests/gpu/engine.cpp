// What khop's engine leaves to nvcc, for the emulated device: launches, and CUB's scan and sort.
#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/cuda/api.cuh"
#include "base/cuda/runtime.h"
#include "runtime/launch.h"

namespace khop::cuda {
namespace {

void queue(const Context& context, emulated::Kernel kernel) {
  const OnDevice on_device(context.device);
  const std::string name = kernel.name;
  check(emulated::launch(stream_of(context), std::move(kernel)), name.c_str());
}

template <class... T>
std::vector<std::uintptr_t> addresses(T*... pointers) {
  return {reinterpret_cast<std::uintptr_t>(pointers)...};
}

// Steps through groups of items by a stride that is coprime to their number, and so needs no
// memory. Only a large launch has groups of more than one, which spares the CPU's caches.
void run_shuffled(Offset size, const std::function<void(Offset)>& body) {
  static std::atomic<std::uint64_t> runs = 0;
  const std::uint64_t bits = ++runs * 0x9e3779b97f4a7c15;
  const Offset width = std::clamp<Offset>(size / 1024, 1, 1024);
  const Offset groups = ceil_div(size, width);
  auto stride = static_cast<Offset>((bits >> 16) % groups);
  while (std::gcd(stride, groups) != 1) ++stride;
  auto group = static_cast<Offset>((bits >> 40) % groups);
  for (Offset left = groups; left > 0; --left) {
    for (Offset item = std::min(size, (group + 1) * width); item > group * width;) body(--item);
    group = (group + stride) % groups;
  }
}

}  // namespace

void run_on_host(const Context& context, const HostKernel& kernel) {
  if (kernel.size <= 0) return;
  queue(context,
        {kernel.name, [size = kernel.size, body = kernel.body] { run_shuffled(size, body); },
         kernel.parameters, true});
}

// The launches and the scratch are CUB's, so that tests count what a GPU would be asked for.
void exclusive_sum(const Context& context, const Array<Offset>& values) {
  if (values.empty()) return;
  const auto scratch = context.allocate<std::uint8_t>(1);
  Offset* first = values.data();
  Offset* last = first + values.size();
  queue(context, {"scan set-up", [] {}});
  queue(context, {"scan", [=] { std::exclusive_scan(first, last, first, Offset{0}); },
                  addresses(first), true});
}

void sort_pairs(const Context& context, Array<NodeId>& keys, Array<Offset>& values, int bits) {
  if (keys.empty() || bits == 0) return;
  const Offset size = keys.size();
  const auto sorted_keys = context.allocate<NodeId>(size);
  const auto sorted_values = context.allocate<Offset>(size);
  const auto scratch = context.allocate<std::uint8_t>(1);
  const NodeId* keys_in = keys.data();
  const Offset* values_in = values.data();
  NodeId* keys_out = sorted_keys.data();
  Offset* values_out = sorted_values.data();
  const auto sort = [=] {
    const auto key_at = [&](Offset i) { return keys_in[i] & ((Offset{1} << bits) - 1); };
    std::iota(values_out, values_out + size, Offset{0});
    std::stable_sort(values_out, values_out + size,
                     [&](Offset a, Offset b) { return key_at(a) < key_at(b); });
    for (Offset i = 0; i < size; ++i) {
      keys_out[i] = keys_in[values_out[i]];
      values_out[i] = values_in[values_out[i]];
    }
  };
  queue(context, {"sort", sort, addresses(keys_in, values_in, keys_out, values_out), true});
  keys = sorted_keys;
  values = sorted_values;
}

}  // namespace khop::cuda
