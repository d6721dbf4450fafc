#include "khop/sample/gpu.h"

#include "common.h"
#include "khop/features/gather.h"
#include "khop/features/plan.h"

namespace khop::bindings {
namespace {

// Another GPU's or process's memory, which torch must not be handed as a tensor.
struct SharedMemory {
  Array<std::uint8_t> bytes;
};

}  // namespace

void bind_gpu(nb::module_& m) {
  nb::class_<GpuStatus>(m, "GpuStatus")
      .def_ro("build", &GpuStatus::build)
      .def_ro("problem", &GpuStatus::problem)
      .def_ro("devices", &GpuStatus::devices);
  m.def("gpu_status", &gpu_status);
  m.def("gpu_kernels", &gpu_kernels);
  m.def("set_gpu_kernels", &set_gpu_kernels, "form"_a);
  m.def(
      "check_gpu_supported", [](int device) { check_gpu_supported({device}); }, "device"_a,
      ReleaseGil());

  nb::class_<GpuLink>(m, "GpuLink")
      .def(nb::init<bool, bool>(), "peer_access"_a, "nvlink"_a)
      .def_ro("peer_access", &GpuLink::peer_access);
  m.def("gpu_topology", &gpu_topology, ReleaseGil());
  m.def("find_cliques", &find_cliques, "links"_a, "devices"_a);

  m.def(
      "registered_table",
      [](const Context& context, const Matrix& rows) {
        return Table{.rows = register_host(context, rows), .in_host_memory = true};
      },
      "context"_a, "rows"_a, ReleaseGil());

  nb::class_<SharedMemory>(m, "SharedMemory")
      .def_static(
          "allocate",
          [](const Context& context, Offset bytes) {
            return SharedMemory{allocate_shared(context, bytes)};
          },
          "context"_a, "bytes"_a, ReleaseGil())
      .def_static(
          "open",
          [](const Context& context, const std::vector<std::uint8_t>& handle, Offset bytes) {
            return SharedMemory{open_shared(context, handle, bytes)};
          },
          "context"_a, "handle"_a, "bytes"_a, ReleaseGil())
      .def("export", [](const SharedMemory& self) { return export_shared(self.bytes); })
      .def("tensor", [](const SharedMemory& self) { return self.bytes; })
      .def(
          "append_to",
          [](const SharedMemory& self, Table& table) {
            Matrix shard = self.bytes;
            shard.dtype = table.rows.dtype;
            shard.columns = table.rows.columns;
            shard.stride = shard.row_bytes();
            shard.rows = self.bytes.size() / shard.stride;
            table.shards.push_back(shard);
          },
          "table"_a);
  m.def(
      "enable_peer_access",
      [](const Context& context, int peer) { enable_peer_access(context, {peer}); }, "context"_a,
      "peer"_a, ReleaseGil());

  nb::class_<ResidentGraph>(m, "ResidentGraph")
      .def(nb::init<Graph, std::vector<NodeType>, std::vector<Relation>>(), "host"_a, "types"_a,
           "relations"_a)
      .def(
          "eligible_degrees",
          [](const ResidentGraph& self, const Context& context, int relation,
             const SampleOptions& options, const Seeds& seeds, const Array<Offset>& ids,
             const Array<Offset>& roots, const SelfLoops& loops) {
            return eligible_degrees(context, self, relation, options, seeds, ids, roots, loops);
          },
          "context"_a, "relation"_a, "options"_a, "seeds"_a, "ids"_a, "roots"_a, "loops"_a,
          ReleaseGil());
  m.def("follow", &follow, "context"_a, "base"_a, "grown"_a, ReleaseGil());
  m.def("pin", &pin, "context"_a, "graph"_a, ReleaseGil());

  m.def(
      "sample_on_gpu",
      [](const Context& context, const ResidentGraph& graph, const SampleOptions& options,
         const Seeds& seeds) {
        return PendingSample(context, graph, options, seeds).finish(context);
      },
      "context"_a, "graph"_a, "options"_a, "seeds"_a, ReleaseGil());
}

}  // namespace khop::bindings
