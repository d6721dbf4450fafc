// Deciding which rows of other parts' nodes each part also stores.
#pragma once

#include "khop/features/gather.h"
#include "khop/partition/assign.h"

namespace khop {

struct PartCaches {
  std::vector<std::vector<Array<Offset>>> nodes;  // [part][node type], ascending
  std::vector<Offset> bytes;                      // [part]
};

// Each part takes the likeliest remote rows, up to the first that would exceed `budget` bytes. Ties
// go to the earlier node type, and then to the smaller id. `chances` are those of
// access_probability, and a node's size is that of its rows in all `columns` of its type.
PartCaches plan_part_caches(int parts, const Owners& owners,
                            const std::vector<Array<float>>& chances,
                            const std::vector<std::vector<Column>>& columns, Offset budget);

}  // namespace khop
