#pragma once

#include "features/view.h"

namespace khop::cpu {

void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out);
Column gather_sparse(const Context& context, const Column& column, const Array<Offset>& ids);

void count_hits(const TableView& table, Offset count, const Array<Offset>& hits);

}  // namespace khop::cpu

namespace khop::cuda {

void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out);
void count_hits(const Context& context, const TableView& table, Offset count,
                const Array<Offset>& hits);
// The least alignment of the table's rows, in any tier.
Offset alignment_of(const Table& table);

}  // namespace khop::cuda
