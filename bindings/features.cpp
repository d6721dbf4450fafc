#include "common.h"
#include "khop/features/gather.h"

namespace khop::bindings {

void bind_features(nb::module_& m) {
  nb::class_<Table>(m, "Table").def(nb::init<Matrix>(), "rows"_a).def_ro("rows", &Table::rows);

  nb::class_<Column>(m, "Column")
      .def(nb::init<Table>(), "values"_a)
      .def_ro("values", &Column::values)
      .def_rw("indptr", &Column::indptr)
      .def_rw("indices", &Column::indices);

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
