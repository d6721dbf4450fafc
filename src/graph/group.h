#pragma once

#include "khop/base/context.h"

namespace khop {

struct Groups {
  Array<Offset> indptr;  // where each key's values start
  Array<NodeId> values;
  Array<Offset> order;  // each value's place in the input; empty if nothing moved
};

// A stable parallel sort of `values` by `keys`, which must lie in [0, num_keys).
// The results come from the context's allocator.
Groups group_by_key(const Context& context, IdView keys, IdView values, Offset num_keys);

// For each position of a compressed layout, the list that holds it.
Array<NodeId> expand_indptr(const Context& context, const Array<Offset>& indptr);

}  // namespace khop
