#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "khop/base/files.h"
#include "khop/partition/cache.h"
#include "khop/partition/check.h"
#include "khop/partition/extract.h"

namespace khop::bindings {
namespace {

Arrays owned_arrays(const Context& context, const Graph& graph, int relation,
                    const Array<NodeId>& owners, int part, const nb::bytes& scratch) {
  OwnedLists own;
  const auto in_files = [folder = std::string(scratch.c_str(), scratch.size())](Offset bytes) {
    return allocate_in_file(folder, bytes);
  };
  {
    const WithoutGil released;
    own = owned_lists({.threads = context.threads, .allocator = in_files}, graph, relation, owners,
                      part);
  }
  Arrays arrays = arrays_of(own.edges);
  arrays["global_ids"] = nb::cast(own.global_ids);
  return arrays;
}

}  // namespace

// A result of a few arrays or counts becomes a tuple, in the order of its struct.
void bind_partition(nb::module_& m) {
  nb::class_<PartitionOptions>(m, "PartitionOptions")
      .def(nb::init<int, std::vector<Array<Offset>>, std::uint64_t>(), "parts"_a, "seeds"_a,
           "random_seed"_a);

  m.def("owned_lists", &owned_arrays, "context"_a, "graph"_a, "relation"_a, "owners"_a, "part"_a,
        "scratch"_a);
  m.def(
      "held_rows",
      [](const Array<NodeId>& owners, int part, const Array<Offset>& cached) {
        const HeldRows held = held_rows(owners, part, cached);
        return std::pair(held.nodes, held.rows);
      },
      "owners"_a, "part"_a, "cached"_a, ReleaseGil());
  m.def(
      "plan_part_caches",
      [](int parts, const Owners& owners, const std::vector<Array<float>>& chances,
         const std::vector<std::vector<Column>>& columns, Offset budget) {
        const PartCaches caches = plan_part_caches(parts, owners, chances, columns, budget);
        return std::pair(caches.nodes, caches.bytes);
      },
      "parts"_a, "owners"_a, "chances"_a, "columns"_a, "budget"_a, ReleaseGil());

  m.def("checked_owners", &checked_owners, "context"_a, "argument"_a, "given"_a, "parts"_a,
        ReleaseGil());
  m.def(
      "check_holdings",
      [](const Context& context, const Graph& graph, int part, const Owners& owners,
         const std::vector<Array<NodeId>>& rows, int parts, const Owners& agreed) {
        return check_holdings(context, graph, {part, owners, rows}, parts, agreed);
      },
      "context"_a, "graph"_a, "part"_a, "owners"_a, "rows"_a, "parts"_a, "agreed"_a, ReleaseGil());

  m.def("assign_by_hash", &assign_by_hash, "context"_a, "graph"_a, "options"_a, ReleaseGil());
  m.def("assign_by_streaming", &assign_by_streaming, "context"_a, "graph"_a, "options"_a,
        ReleaseGil());
  m.def("rebalance", &rebalance, "context"_a, "graph"_a, "options"_a, "owners"_a, ReleaseGil());
  m.def(
      "measure_parts",
      [](const Context& context, const Graph& graph, const PartitionOptions& options,
         const Owners& owners) {
        const PartitionSizes sizes = measure_parts(context, graph, options, owners);
        return std::tuple(sizes.nodes, sizes.edges, sizes.seeds, sizes.cut);
      },
      "context"_a, "graph"_a, "options"_a, "owners"_a, ReleaseGil());
  m.def(
      "undirected_graph",
      [](const Context& context, const Graph& graph, const PartitionOptions& options) {
        const UndirectedGraph made = undirected_graph(context, graph, options);
        return std::tuple(made.indptr, made.indices, made.weights);
      },
      "context"_a, "graph"_a, "options"_a, ReleaseGil());
}

}  // namespace khop::bindings
