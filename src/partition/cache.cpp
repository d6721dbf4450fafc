// A row saves its own size with each read, so its chance is its worth per byte, whatever its type.
// Every rank draws from all seeds, so one ranking serves all parts.
#include "khop/partition/cache.h"

#include <algorithm>

#include "khop/base/error.h"

namespace khop {
namespace {

struct Candidate {
  float chance;
  int type;
  NodeId node;
  std::int32_t owner;
  Offset bytes;
};

Offset stored_bytes(const Column& column, Offset node) {
  constexpr Offset kIndex = sizeof(Offset);
  const Offset value = column.values.rows.row_bytes();
  if (column.indptr.empty()) return value;
  return (column.indptr[node + 1] - column.indptr[node]) * (kIndex + value) + kIndex;
}

std::vector<Candidate> rank_nodes(const Owners& owners, const std::vector<Array<float>>& chances,
                                  const std::vector<std::vector<Column>>& columns) {
  require(chances.size() == owners.size() && columns.size() == owners.size(),
          "a cache plan needs owners, chances and columns for each node type");
  std::vector<Candidate> ranked;
  for (int type = 0; type < std::ssize(owners); ++type) {
    const Offset nodes = owners[type].size();
    require(chances[type].size() == nodes, "there are ", chances[type].size(), " chances for ",
            nodes, " nodes");
    for (const Column& column : columns[type]) {
      require(column.indptr.empty() || column.indptr.size() == nodes + 1, "a column has ",
              column.indptr.size() - 1, " rows for ", nodes, " nodes");
    }
    for (NodeId node = 0; node < nodes; ++node) {
      Offset bytes = 0;
      for (const Column& column : columns[type]) bytes += stored_bytes(column, node);
      const float chance = chances[type][node];
      if (chance > 0 && bytes > 0)
        ranked.push_back({chance, type, node, owners[type][node], bytes});
    }
  }
  std::ranges::stable_sort(ranked, std::greater(), &Candidate::chance);
  return ranked;
}

}  // namespace

PartCaches plan_part_caches(int parts, const Owners& owners,
                            const std::vector<Array<float>>& chances,
                            const std::vector<std::vector<Column>>& columns, Offset budget) {
  const std::vector<Candidate> ranked = rank_nodes(owners, chances, columns);
  PartCaches caches;
  for (int part = 0; part < parts; ++part) {
    std::vector<std::vector<Offset>> kept(owners.size());
    Offset& bytes = caches.bytes.emplace_back(0);
    for (const Candidate& row : ranked) {
      if (row.owner == part) continue;
      if (row.bytes > budget - bytes) break;
      bytes += row.bytes;
      kept[row.type].push_back(row.node);
    }
    auto& by_type = caches.nodes.emplace_back();
    for (std::vector<Offset>& nodes : kept) {
      std::sort(nodes.begin(), nodes.end());
      by_type.emplace_back(std::move(nodes));
    }
  }
  return caches;
}

}  // namespace khop
