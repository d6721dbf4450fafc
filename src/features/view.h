#pragma once

#include "khop/features/gather.h"

namespace khop {

// A table as a kernel reads it, through an optional list of ids: row(i) is table[ids[i]].
struct TableView {
  const std::byte* rows = nullptr;
  Offset stride = 0;
  const Offset* ids = nullptr;
  const NodeId* slots = nullptr;
  const std::byte* shards[kMaxShards] = {};  // NOLINT(modernize-avoid-c-arrays)
  Offset shard_stride = 0;
  int num_shards = 0;

  KHOP_HOST_DEVICE Offset id(Offset i) const { return ids != nullptr ? ids[i] : i; }
  KHOP_HOST_DEVICE NodeId slot(Offset i) const { return slots != nullptr ? slots[id(i)] : -1; }
  // The shard that holds the row, or num_shards for the table itself.
  KHOP_HOST_DEVICE int tier(Offset i) const {
    return slot(i) < 0 ? num_shards : slot(i) % num_shards;
  }
  KHOP_HOST_DEVICE const std::byte* row(Offset i) const {
    const NodeId cached = slot(i);
    if (cached < 0) return rows + id(i) * stride;
    return shards[cached % num_shards] + cached / num_shards * shard_stride;
  }
};

TableView view_of(const Table& table, const Array<Offset>& ids);

void check_scales(const Table& table);

// Adds the reads of `ids` to the table's counts, if it has any.
void count_hits(const Context& context, const Table& table, const Array<Offset>& ids);

}  // namespace khop
