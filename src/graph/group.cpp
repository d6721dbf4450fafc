// A two-level counting sort. The first level deals the input into few enough buckets for their
// write positions to stay in cache; the second sorts each bucket alone. Neither needs atomics, so
// equal keys keep their order.
#include "graph/group.h"

#include <numeric>
#include <vector>

#include "base/parallel.h"

namespace khop {
namespace {

constexpr Offset kMaxBuckets = 1024;
constexpr Offset kMaxChunks = 256;

void group_sorted(const Context& context, IdView keys, IdView values, Groups& groups) {
  const Offset size = keys.size();
  parallel_each(context, size, [&](Offset i) {
    groups.values[i] = static_cast<NodeId>(values[i]);
    for (Offset key = i == 0 ? 0 : keys[i - 1] + 1; key <= keys[i]; ++key) groups.indptr[key] = i;
  });
  std::fill(groups.indptr.begin() + (size == 0 ? 0 : keys[size - 1] + 1), groups.indptr.end(),
            size);
}

// Moves every item into its bucket, key >> shift. Returns where the buckets start. The rest of each
// key rides below its place in `order`, which saves an array: more items mean a smaller shift.
std::vector<Offset> deal(const Context& context, IdView keys, IdView values, int shift,
                         Offset buckets, Groups& groups) {
  const Offset grain = std::max(kGrain, ceil_div(keys.size(), kMaxChunks));
  const Offset chunks = ceil_div(keys.size(), grain);
  std::vector<Offset> cursors(chunks * buckets);
  parallel_for(context, keys.size(), grain, [&](Offset first, Offset last) {
    Offset* counts = &cursors[first / grain * buckets];
    for (Offset i = first; i < last; ++i) ++counts[keys[i] >> shift];
  });
  std::vector<Offset> starts(buckets + 1);
  Offset total = 0;
  for (Offset bucket = 0; bucket < buckets; ++bucket) {
    for (Offset chunk = 0; chunk < chunks; ++chunk) {
      total += std::exchange(cursors[chunk * buckets + bucket], total);
    }
    starts[bucket + 1] = total;
  }
  parallel_for(context, keys.size(), grain, [&](Offset first, Offset last) {
    Offset* next = &cursors[first / grain * buckets];
    for (Offset i = first; i < last; ++i) {
      const Offset to = next[keys[i] >> shift]++;
      groups.values[to] = static_cast<NodeId>(values[i]);
      groups.order[to] = (i << shift) | (keys[i] & ((Offset{1} << shift) - 1));
    }
  });
  return starts;
}

void sort_bucket(Offset first, Offset last, Offset first_key, Offset last_key, int shift,
                 Groups& groups) {
  const Offset mask = (Offset{1} << shift) - 1;
  std::vector<Offset> next(last_key - first_key);
  for (Offset i = first; i < last; ++i) ++next[groups.order[i] & mask];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), first);
  std::copy(next.begin(), next.end(), groups.indptr.begin() + first_key);
  const std::vector<NodeId> values(groups.values.begin() + first, groups.values.begin() + last);
  const std::vector<Offset> order(groups.order.begin() + first, groups.order.begin() + last);
  for (Offset i = first; i < last; ++i) {
    const Offset to = next[order[i - first] & mask]++;
    groups.values[to] = values[i - first];
    groups.order[to] = order[i - first] >> shift;
  }
}

}  // namespace

Groups group_by_key(const Context& context, IdView keys, IdView values, Offset num_keys) {
  const Offset size = keys.size();
  Groups groups{context.allocate<Offset>(num_keys + 1), context.allocate<NodeId>(size), {}};
  const auto descends = [&](Offset i) { return i > 0 && keys[i] < keys[i - 1]; };
  if (parallel_find(context, size, descends) < 0) {
    group_sorted(context, keys, values, groups);
    return groups;
  }

  int shift = 0;
  while ((num_keys >> shift) > std::min(kMaxBuckets, size / 4096 + 1)) ++shift;
  const Offset buckets = ceil_div(num_keys, Offset{1} << shift);
  groups.order = context.allocate<Offset>(size);
  const auto starts = deal(context, keys, values, shift, buckets, groups);
  run_tasks(context.threads, buckets, [&](Offset bucket) {
    sort_bucket(starts[bucket], starts[bucket + 1], bucket << shift,
                std::min(num_keys, (bucket + 1) << shift), shift, groups);
  });
  groups.indptr[num_keys] = size;
  return groups;
}

Array<NodeId> expand_indptr(const Context& context, const Array<Offset>& indptr) {
  const Offset lists = indptr.size() - 1;
  auto owners = context.allocate<NodeId>(indptr[lists]);
  parallel_each(context, lists, [&](Offset list) {
    std::fill(owners.begin() + indptr[list], owners.begin() + indptr[list + 1],
              static_cast<NodeId>(list));
  });
  return owners;
}

}  // namespace khop
