#include <nanobind/stl/pair.h>

#include "common.h"
#include "khop/base/files.h"
#include "khop/base/simd.h"

namespace khop::bindings {

namespace {

// Wraps a function from a number of bytes to a tensor. The result can be copied without the GIL.
std::function<Owner(Offset)> allocator_from(const nb::callable& allocate) {
  return [held = share(allocate)](Offset bytes) {
    if (bytes == 0) return Owner();
    const nb::gil_scoped_acquire gil;
    const auto memory = nb::cast<Matrix>(nb::handle(held.get())(bytes));
    return Owner(memory.owner, memory.data);
  };
}

}  // namespace

void bind_base(nb::module_& m) {
  m.def("set_converters", &set_converters, "to_dlpack"_a, "from_dlpack"_a,
        nb::sig("def set_converters(to_dlpack: object, from_dlpack: object) -> None"));

  nb::class_<Context>(m, "Context")
      .def(
          "__init__", [](Context* self, int threads) { new (self) Context{threads}; }, "threads"_a)
      .def(
          "__init__",
          [](Context* self, int threads, int device, std::uintptr_t stream,
             const nb::callable& allocate) {
            new (self)
                Context{threads,
                        {device},
                        reinterpret_cast<void*>(stream),  // NOLINT(performance-no-int-to-ptr)
                        allocator_from(allocate)};
          },
          "threads"_a, "device"_a, "stream"_a, "allocate"_a,
          nb::sig("def __init__(self, threads: int, device: int, stream: int, allocate: object) "
                  "-> None"));

  m.def("allocate_pooled", &pooled_array<std::uint8_t>, "bytes"_a);
  m.def("memory_limit", &memory_limit);
  m.def("release_pool", &release_pool);
  m.def("pool_usage", [] {
    const PoolUsage usage = pool_usage();
    return std::pair(usage.live_bytes, usage.idle_bytes);
  });

  m.def("simd_levels", &simd_levels);
  m.def("simd_level", &simd_level);
  m.def("set_simd_level", &set_simd_level, "name"_a);

  // Paths come as bytes, since a file name need not be valid Unicode.
  m.def(
      "map_file", [](const nb::bytes& path) { return map_file(path.c_str()); }, "path"_a);
  m.def(
      "exchange_paths",
      [](const nb::bytes& first, const nb::bytes& second) {
        return exchange_paths(first.c_str(), second.c_str());
      },
      "first"_a, "second"_a);
}

}  // namespace khop::bindings
