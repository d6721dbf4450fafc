#include "khop/features/gather.h"

#include "base/floats.h"
#include "base/parallel.h"
#include "features/back_ends.h"
#include "graph/check.h"

namespace khop {

TableView view_of(const Table& table, const Array<Offset>& ids) {
  require(table.shards.size() <= kMaxShards, "a cache has at most ", kMaxShards, " shards");
  TableView view{table.rows.data, table.rows.stride, ids.data(), table.slots.data()};
  for (const Matrix& shard : table.shards) {
    view.shards[view.num_shards++] = shard.data;
    if (shard.rows > 1) view.shard_stride = shard.stride;
  }
  return view;
}

void count_hits(const Context& context, const Table& table, const Array<Offset>& ids) {
  if (table.hits.empty()) return;
  require(table.hits.size() == std::ssize(table.shards) + 1, "a table needs one count per tier");
  TableView view = view_of(table, ids);
  view.rows = nullptr;  // not needed, and a staged table's are no address for a GPU
  if (context.device.is_cuda()) return cuda::count_hits(context, view, ids.size(), table.hits);
  cpu::count_hits(view, ids.size(), table.hits);
}

void check_scales(const Table& table) {
  require(table.scales.empty() ||
              (table.rows.dtype == DType::uint8 && table.scales.size() == 2 * table.rows.columns),
          "a table of codes needs a scale and an offset for each column");
}

void check_row_ids(const Context& context, const std::string& argument, const Array<Offset>& ids,
                   Offset rows) {
  const Offset bad =
      parallel_find(context, ids.size(), [&](Offset i) { return ids[i] < 0 || ids[i] >= rows; });
  if (bad >= 0) {
    fail<IndexError>(argument, "[", bad, "] is ", ids[bad], ", but there are ", rows, " rows");
  }
}

void check_sparse(const Context& context, const Column& column, Offset width) {
  const Offset stored = column.indices.size();
  require(!column.indptr.empty() && column.values.rows.rows == stored, "a sparse column has ",
          stored, " indices and ", column.values.rows.rows, " values");
  check_indptr(context, IdView(column.indptr), column.indptr.size() - 1, stored);
  const Offset bad = parallel_find(context, stored, [&](Offset i) {
    return column.indices[i] < 0 || column.indices[i] >= width;
  });
  if (bad >= 0) {
    fail<IndexError>("indices[", bad, "] is ", column.indices[bad], ", but there are ", width,
                     " columns");
  }
}

void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out) {
  const DType dtype = table.rows.dtype;
  require(out.rows == ids.size() && out.columns == table.rows.columns,
          "gather: the output has the wrong shape");
  check_scales(table);
  const bool widens = out.dtype == DType::float32 && (size_of(dtype) == 2 || !table.scales.empty());
  require(widens || (out.dtype == dtype && table.scales.empty()),
          "gather: only 16-bit floats and codes convert, and only to float32");
  if (out.empty()) return;
  require(ids.device() == context.device && out.device == context.device, "gather: the ids are on ",
          ids.device().name(), " and the output on ", out.device.name(), " instead of ",
          context.device.name());
  count_hits(context, table, ids);
  if (context.device.is_cuda()) return cuda::gather(context, table, ids, out);
  require(!table.rows.device.is_cuda(), "gather: the table is on a GPU, but the ids are not");
  cpu::gather(context, table, ids, out);
}

Column gather(const Context& context, const Column& column, const Array<Offset>& ids) {
  if (!column.indptr.empty()) {
    require(!context.device.is_cuda(), "gather: sparse columns are gathered on the host");
    return cpu::gather_sparse(context, column, ids);
  }
  const Matrix& rows = column.values.rows;
  const Matrix out =
      context.allocate(column.widen ? DType::float32 : rows.dtype, ids.size(), rows.columns);
  gather(context, column.values, ids, out);
  return {{out}};
}

}  // namespace khop
