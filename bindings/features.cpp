#include "common.h"
#include "khop/features/disk.h"
#include "khop/features/gather.h"
#include "khop/features/plan.h"

namespace khop::bindings {

void bind_features(nb::module_& m) {
  nb::class_<Table>(m, "Table")
      .def(nb::init<Matrix>(), "rows"_a)
      .def_ro("rows", &Table::rows)
      .def_rw("slots", &Table::slots)
      .def_rw("shards", &Table::shards)
      .def_rw("hits", &Table::hits)
      .def_rw("scales", &Table::scales)
      .def_rw("staged", &Table::staged)
      .def_rw("host_slots", &Table::host_slots);

  nb::class_<CachePlan>(m, "CachePlan")
      .def_ro("slots", &CachePlan::slots)
      .def_ro("rows", &CachePlan::rows);
  m.def("plan_cache", &plan_cache, "scores"_a, "rows_per_shard"_a, "shards"_a, ReleaseGil());
  m.def("out_degrees", &out_degrees, "context"_a, "graph"_a, "relation"_a, ReleaseGil());
  m.def("access_probability", &access_probability, "context"_a, "graph"_a, "options"_a, "seeds"_a,
        "batch_size"_a, ReleaseGil());

  nb::class_<Column>(m, "Column")
      .def(nb::init<Table>(), "values"_a)
      .def_ro("values", &Column::values)
      .def_rw("widen", &Column::widen)
      .def_rw("indptr", &Column::indptr)
      .def_rw("indices", &Column::indices);

  nb::class_<RowFile>(m, "RowFile")
      .def(
          "__init__",
          [](RowFile* self, const nb::bytes& path, Offset start, Offset row_bytes, bool ring) {
            new (self) RowFile({path.c_str(), path.size()}, start, row_bytes, ring);
          },
          "path"_a, "start"_a, "row_bytes"_a, "may_use_ring"_a)
      .def_prop_ro("uses_ring", &RowFile::uses_ring);
  nb::class_<Foresight>(m, "Foresight")
      .def(nb::init<Offset>(), "rows"_a)
      .def("announce", &Foresight::announce, "ids"_a, ReleaseGil());
  m.attr("FORESEEN_BATCHES") = Foresight::kBatches;
  nb::class_<DiskTable>(m, "DiskTable")
      .def(nb::init<RowFile, Offset, Offset>(), "file"_a, "rows"_a, "capacity"_a)
      .def("gather", &DiskTable::gather, "ids"_a, "out"_a, "foresight"_a.none(), ReleaseGil())
      .def(
          "counts",
          [](DiskTable& self, bool reset) {
            const auto [cached, read, bytes] = self.counts(reset);
            return std::vector{cached, read, bytes};
          },
          "reset"_a, ReleaseGil());

  m.def("check_row_ids", &check_row_ids, "context"_a, "argument"_a, "ids"_a, "rows"_a,
        ReleaseGil());
  m.def("check_sparse", &check_sparse, "context"_a, "column"_a, "width"_a, ReleaseGil());
  m.def(
      "gather_into",
      nb::overload_cast<const Context&, const Table&, const Array<Offset>&, const Matrix&>(&gather),
      "context"_a, "table"_a, "ids"_a, "out"_a, ReleaseGil());
  m.def("gather", nb::overload_cast<const Context&, const Column&, const Array<Offset>&>(&gather),
        "context"_a, "column"_a, "ids"_a, ReleaseGil());
}

}  // namespace khop::bindings
