#include <nanobind/stl/pair.h>

#include "common.h"
#include "khop/cluster/partitioned.h"

namespace khop::bindings {

void bind_cluster(nb::module_& m) {
  nb::class_<Network>(m, "Network")
      .def(
          "__init__",
          [](Network* self, int rank, int ranks, std::vector<int> servers,
             const nb::callable& exchange) {
            new (self)
                Network{rank, ranks, std::move(servers),
                        [held = share(exchange)](const Parcels& sent, const std::string& what) {
                          const nb::gil_scoped_acquire gil;
                          auto [bytes, sizes] =
                              nb::cast<std::pair<Array<std::uint8_t>, std::vector<Offset>>>(
                                  nb::handle(held.get())(sent.bytes, sent.sizes, what));
                          return Parcels{std::move(bytes), std::move(sizes)};
                        }};
          },
          "rank"_a, "ranks"_a, "servers"_a, "exchange"_a,
          nb::sig("def __init__(self, rank: int, ranks: int, servers: Sequence[int], exchange: "
                  "object) -> None"));

  nb::class_<SiteRows>(m, "SiteRows")
      .def(nb::init<int, Array<NodeId>, std::vector<Column>>(), "site"_a, "rows"_a, "columns"_a);
  m.def("gather_nodes",
        nb::overload_cast<const Network&, const Array<NodeId>&, const std::vector<SiteRows>&,
                          const Array<Offset>&>(&gather),
        "network"_a, "owners"_a, "local"_a, "ids"_a, ReleaseGil());

  nb::class_<Partition>(m, "Partition")
      .def(nb::init<const Context&, int, Graph, std::vector<Array<Offset>>,
                    const std::vector<Offset>&>(),
           "context"_a, "site"_a, "graph"_a, "global_ids"_a, "num_edges"_a);
  nb::class_<Degrees>(m, "Degrees")
      .def_ro("all", &Degrees::all)
      .def_ro("without_loops", &Degrees::without_loops);

  nb::class_<PartitionsOnGpu>(m, "PartitionsOnGpu")
      .def(nb::init<Context, std::vector<ResidentGraph>>(), "context"_a, "graphs"_a);
  nb::class_<PartitionedGraph>(m, "PartitionedGraph")
      .def(nb::init<Network, std::vector<Array<NodeId>>, std::vector<Partition>>(), "network"_a,
           "owners"_a, "local"_a)
      .def_ro("network", &PartitionedGraph::network)
      .def("sample", &PartitionedGraph::sample, "options"_a, "seeds"_a, "gpu"_a.none(),
           ReleaseGil())
      .def("eligible_degrees", &PartitionedGraph::eligible_degrees, "options"_a, "seeds"_a,
           "drawn"_a, ReleaseGil())
      .def("gather_edges", &PartitionedGraph::gather_edges, "relation"_a, "columns"_a, "drawn"_a,
           ReleaseGil())
      .def(
          "link_epoch",
          [](const PartitionedGraph& self, const LinkTask& task, const Schedule& schedule) {
            return task.epoch(schedule, [self](int relation, std::span<const NodePair> queries) {
              return self.find_edges(relation, queries);
            });
          },
          "task"_a, "schedule"_a, ReleaseGil());
}

}  // namespace khop::bindings
