#include <array>
#include <cstring>

#include "base/parallel.h"
#include "features/back_ends.h"
#include "features/cpu/rows.h"

namespace khop::cpu {
namespace {

constexpr Offset kTile = 1024;
constexpr Offset kTaskBytes = Offset{1} << 19;
constexpr Offset kCacheBytes = Offset{16} << 20;  // a larger output would not stay in cache anyway

template <class T>
void widen_rows(const RowSlices& rows, const Matrix& out, Offset first) {
  for (Offset i = 0; i < rows.count; ++i) {
    // A sum of one row, for the kernel's prefetching.
    float_kernels<T>().sum_rows({rows.rows + i, 1, 0, out.columns}, nullptr, 0, 1,
                                out.row<float>(first + i));
  }
}

}  // namespace

void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out) {
  const TableView view = view_of(table, ids);
  const Offset bytes = table.rows.row_bytes();
  const Offset grain = ceil_div(kTaskBytes, bytes * kTile) * kTile;
  const bool bypass_cache = out.rows * bytes > kCacheBytes && streaming_stores_pay();
  parallel_for(context, ids.size(), grain, [&](Offset start, Offset last) {
    std::array<const std::byte*, kTile + kRowsAhead> pointers;  // NOLINT(*-member-init)
    for (Offset first = start; first < last; first += kTile) {
      const Offset count = std::min(kTile, last - first);
      find_rows(view, std::min(count + kRowsAhead, last - first),
                std::span(pointers).first(count + kRowsAhead), [=](Offset i) { return first + i; });
      const RowSlices rows{pointers.data(), count, 0, bytes};
      if (out.dtype == table.rows.dtype) {
        kernels().copy_rows(rows, out.row<std::byte>(first), out.stride, bypass_cache);
      } else if (!table.scales.empty()) {
        for (Offset i = 0; i < count; ++i) {
          kernels().sum_codes({rows.rows + i, 1, 0, bytes}, table.scales.data(), 1,
                              out.row<float>(first + i));
        }
      } else if (table.rows.dtype == DType::float16) {
        widen_rows<Float16>(rows, out, first);
      } else {
        widen_rows<BFloat16>(rows, out, first);
      }
    }
  });
}

void count_hits(const TableView& table, Offset count, const Array<Offset>& hits) {
  std::array<Offset, kMaxShards + 1> counts{};
  for (Offset i = 0; i < count; ++i) ++counts[table.tier(i)];
  for (Offset tier = 0; tier < hits.size(); ++tier) std::atomic_ref(hits[tier]) += counts[tier];
}

Column gather_sparse(const Context& context, const Column& column, const Array<Offset>& ids) {
  const Matrix& values = column.values.rows;
  const auto indptr = context.allocate<Offset>(ids.size() + 1);
  indptr[0] = 0;
  for (Offset i = 0; i < ids.size(); ++i) {
    indptr[i + 1] = indptr[i] + column.indptr[ids[i] + 1] - column.indptr[ids[i]];
  }
  const Offset stored = indptr[ids.size()];
  require(values.rows <= 1 || values.stride == values.row_bytes(),
          "a sparse column's values must be contiguous");
  Column out{{context.allocate(values.dtype, stored, values.columns)},
             indptr,
             context.allocate<Offset>(stored)};
  parallel_for(context, ids.size(), kTile, [&](Offset first, Offset last) {
    for (Offset i = first; i < last; ++i) {
      const Offset from = column.indptr[ids[i]];
      const Offset count = indptr[i + 1] - indptr[i];
      if (count == 0) continue;
      std::copy_n(&column.indices[from], count, &out.indices[indptr[i]]);
      std::memcpy(out.values.rows.row<void>(indptr[i]), values.row<void>(from),
                  count * values.row_bytes());
    }
  });
  return out;
}

}  // namespace khop::cpu
