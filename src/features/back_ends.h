#pragma once

#include "features/view.h"

namespace khop::cpu {

void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out);
Column gather_sparse(const Context& context, const Column& column, const Array<Offset>& ids);

}  // namespace khop::cpu
