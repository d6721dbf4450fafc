// Reading rows of a table by id.
#pragma once

#include <vector>

#include "khop/base/context.h"

namespace khop {

inline constexpr int kMaxShards = 16;

// A table of rows, some of which have copies in faster memory. Row i is read from `rows` if
// slots[i] is negative, and otherwise from row slots[i] / n of shard slots[i] % n of n shards.
// The shards share one stride.
struct Table {
  Matrix rows;
  Array<NodeId> slots = {};  // empty without a cache
  std::vector<Matrix> shards = {};
  // Rows read from each shard and then from `rows`, where the kernels run. Empty if not counted.
  Array<Offset> hits = {};
  // Whether `rows` is host memory that a GPU cannot read. The host then copies what is needed into
  // staging buffers, and has its own copy of `slots`.
  bool staged = false;
  Array<NodeId> host_slots = {};
  bool in_host_memory = false;  // whether a GPU reads `rows` in place, over PCIe
  // Empty, or for rows of int8 codes each column's scale and then each one's offset, where the
  // kernels run. Only `gather` and an unweighted `aggregate` read such a table, as float32.
  Array<float> scales = {};
};

// A table with one row per node or edge. A sparse one is in CSR form: `values` has a row for each
// stored element.
struct Column {
  Table values;
  Array<Offset> indptr = {};  // empty if dense
  Array<Offset> indices = {};
  bool widen = false;  // gather a dense table of 8 or 16 bits to float32
};

// Throws an IndexError that begins with `argument` unless every id is below `rows`.
void check_row_ids(const Context& context, const std::string& argument, const Array<Offset>& ids,
                   Offset rows);

// Checks a sparse column that is `width` wide.
void check_sparse(const Context& context, const Column& column, Offset width);

// out[i] = table[ids[i]], for ids that are known to be in range. `out` has the table's type, or
// is float32 for a table of 16 bits or of codes.
void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out);

// The same into new memory, for either kind of column.
Column gather(const Context& context, const Column& column, const Array<Offset>& ids);

}  // namespace khop
