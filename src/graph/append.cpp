// A graph that grows: its first arrays stay as they are, and changed lists move to a ListPool.
// Whatever needs a relation in one piece folds the two together, once.
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "graph/check.h"
#include "graph/list_pool.h"
#include "khop/base/error.h"

namespace khop {
namespace {

constexpr Offset kListGrain = 1024;
constexpr Offset kHarmlessBytes = Offset{1} << 20;
constexpr Offset kMostPoolBytes = Offset{1} << 32;  // well before a page's number could overflow

// One type's times, with room for more. The first append to use that room takes it.
struct TimeBuffer {
  std::mutex mutex;
  Array<Time> memory;
  Offset used = 0;
};

Array<Time> extended(std::shared_ptr<TimeBuffer>& buffer, const Array<Time>& old,
                     const Array<Time>& more) {
  const Offset size = old.size() + more.size();
  if (buffer != nullptr) {
    const std::lock_guard guard(buffer->mutex);
    if (buffer->used == old.size() && size <= buffer->memory.size()) {
      std::ranges::copy(more, buffer->memory.begin() + std::exchange(buffer->used, size));
      return buffer->memory.slice(0, size);
    }
  }
  buffer = std::make_shared<TimeBuffer>();
  buffer->memory = zeroed_array<Time>(size + size / 2);
  buffer->used = size;
  std::ranges::copy(more, std::ranges::copy(old, buffer->memory.begin()).out);
  return buffer->memory.slice(0, size);
}

void check_growth(const NodeType& old, const NodeType& grown) {
  require(grown.count >= old.count && grown.count <= kMaxNodes, "num_nodes is ", grown.count,
          ", but must be from the graph's ", old.count, " to ", kMaxNodes);
  const bool is_timed = old.count > 0 ? !old.times.empty() : !grown.times.empty();
  require(grown.times.size() == (is_timed ? grown.count - old.count : 0), "node_time has ",
          grown.times.size(), " entries for ", grown.count - old.count, " new nodes");
}

void check_edges(const Context& context, const NewEdges& added, const Relation& base,
                 const Relation& moved, Offset earlier, const std::vector<NodeType>& types) {
  const EdgeList& edges = added.edges;
  const Offset size = edges.sources.rows;
  require(!edges.indptr && edges.destinations.rows == size, "each source needs a destination");
  check_node_ids(context, "edge_index[0]", edges.sources, types[base.source_type]);
  check_node_ids(context, "edge_index[1]", edges.destinations, types[base.destination_type]);
  const bool has_times = !base.times.empty() || !moved.times.empty();
  const bool is_timed = earlier > 0 ? has_times : !edges.times.empty();
  require(edges.times.size() == (is_timed ? size : 0), "time has ", edges.times.size(),
          " entries for ", size, is_timed ? " edges" : " edges of a relation without times");
  const Offset weights = added.first_weights.rows + added.later_weights.rows;
  const bool has_weights = !base.cumulative_weights.empty() || !moved.cumulative_weights.empty();
  const bool is_weighted = earlier > 0 ? has_weights : weights > 0;
  require(weights == (is_weighted ? earlier + size : 0) && added.first_weights.rows <= earlier,
          "there are ", weights, " weights for ", earlier + size, " edges");
  for (const Matrix* piece : {&added.first_weights, &added.later_weights}) {
    if (!piece->empty() && piece->dtype != DType::float32 && piece->dtype != DType::float64) {
      fail<TypeError>("weights must be float32 or float64");
    }
  }
  for (Offset i = 0; is_weighted && i < size; ++i) {
    const double weight = weight_of(added, earlier + i);
    require(std::isfinite(weight) && weight >= 0, "weight[", i, "] is ", weight,
            ", but weights must be finite and not negative");
  }
}

// Leaves out the arrays that `build` would not have made.
void drop_needless(const Context& context, Relation& relation) {
  const Offset edges = relation.indices.size();
  if (parallel_find(context, edges, [&](Offset at) { return relation.edge_ids[at] != at; }) < 0) {
    relation.edge_ids = {};
  }
  const Array<Offset> zeros = relation.zeros_before;
  std::partial_sum(zeros.begin(), zeros.end(), zeros.begin());
  if (zeros.empty() || zeros[edges] == 0) relation.zeros_before = {};
}

Relation folded_relation(const Context& context, const Relation& base, const MovedLists& moved,
                         const std::vector<NodeType>& types) {
  const ListMap map = map_of(moved);
  if (map.pages == nullptr) return base;
  const Offset nodes = types[base.destination_type].count;
  const auto list_of = [&](Offset node) {
    const Offset list = map.moved_list(node);
    const Relation& side = list >= 0 ? moved.lists : base;
    return std::pair(&side, &side.indptr[list >= 0 ? list : node]);
  };
  Relation out{base.source_type, base.destination_type, zeroed_array<Offset>(nodes + 1)};
  parallel_each(context, nodes, [&](Offset node) {
    const Offset* ends = list_of(node).second;
    out.indptr[node + 1] = ends[1] - ends[0];
  });
  std::partial_sum(out.indptr.begin(), out.indptr.end(), out.indptr.begin());
  const Offset edges = out.indptr[nodes];
  if (edges == base.indices.size()) {
    return {
        base.source_type, base.destination_type,   out.indptr,       base.indices, base.edge_ids,
        base.times,       base.cumulative_weights, base.zeros_before};
  }
  out.indices = zeroed_array<NodeId>(edges);
  out.edge_ids = zeroed_array<Offset>(edges);
  if (!moved.lists.times.empty()) out.times = zeroed_array<Time>(edges);
  if (!moved.lists.cumulative_weights.empty()) {
    out.cumulative_weights = zeroed_array<Offset>(edges);
    out.zeros_before = zeroed_array<Offset>(edges + 1);
  }
  parallel_for(context, nodes, kListGrain, [&](Offset first, Offset last) {
    for (Offset node = first; node < last; ++node) {
      const auto [side, ends] = list_of(node);
      for (Offset from = ends[0], at = out.indptr[node]; from < ends[1]; ++from, ++at) {
        out.indices[at] = side->indices[from];
        out.edge_ids[at] = side->edge_ids.empty() ? from : side->edge_ids[from];
        if (!out.times.empty()) out.times[at] = side->times[from];
        if (out.cumulative_weights.empty()) continue;
        out.cumulative_weights[at] = side->cumulative_weights[from];
        const Array<Offset>& zeros = side->zeros_before;
        out.zeros_before[at + 1] = zeros.empty() ? 0 : zeros[from + 1] - zeros[from];
      }
    }
  });
  drop_needless(context, out);
  return out;
}

}  // namespace

struct Graph::Growth {
  struct Lists {
    MovedLists moved;
    std::shared_ptr<ListPool> pool;
    Offset edges = 0;  // on both sides
  };
  std::vector<Lists> relations;
  std::vector<std::shared_ptr<TimeBuffer>> times;  // [type]; null while they are the first ones
  int threads = 1;
  Once<Graph> folded;
};

Graph Graph::append(const Context& context, const std::vector<NodeType>& types,
                    const std::vector<NewEdges>& edges) const {
  require(types.size() == types_.size() && edges.size() == relations_.size(),
          "append needs an entry for each node type and relation");
  const auto growth = std::make_shared<Growth>();
  growth->threads = context.threads;
  if (growth_ != nullptr) {
    growth->relations = growth_->relations;
    growth->times = growth_->times;
  } else {
    for (const Relation& base : relations_)
      growth->relations.push_back({{}, {}, base.indices.size()});
    growth->times.resize(types_.size());
  }

  std::vector<NodeType> grown = types_;
  for (std::size_t t = 0; t < types.size(); ++t) {
    check_growth(types_[t], types[t]);
    grown[t].count = types[t].count;
  }
  for (std::size_t r = 0; r < edges.size(); ++r) {
    const Growth::Lists& own = growth->relations[r];
    if (edges[r].edges.sources.rows == 0) continue;
    check_edges(context, edges[r], relations_[r], own.moved.lists, own.edges, grown);
  }
  for (std::size_t t = 0; t < types.size(); ++t) {
    if (types[t].times.empty()) continue;
    grown[t].times = extended(growth->times[t], types_[t].times, types[t].times);
  }
  for (std::size_t r = 0; r < edges.size(); ++r) {
    Growth::Lists& own = growth->relations[r];
    const Relation& base = relations_[r];
    const Offset added = edges[r].edges.sources.rows;
    const bool has_new_nodes = grown[base.destination_type].count >= base.indptr.size();
    if (added == 0 && (own.pool != nullptr || !has_new_nodes)) continue;
    // A pool's arrays are settled by its first edges, which another branch may give otherwise.
    if (own.edges == 0 || own.pool == nullptr) own = {{}, std::make_shared<ListPool>(), own.edges};
    own.moved = own.pool->append(context, base, own.moved, grown, edges[r], own.edges);
    own.edges += added;
  }
  return {std::move(grown), relations_, growth};
}

const Graph& Graph::fold() const {
  return growth_->folded.get([&] {
    std::vector<Relation> relations;
    relations.reserve(relations_.size());
    for (std::size_t r = 0; r < relations_.size(); ++r) {
      relations.push_back(folded_relation({.threads = growth_->threads}, relations_[r],
                                          growth_->relations[r].moved, types_));
    }
    return Graph(types_, std::move(relations));
  });
}

bool Graph::is_folded() const { return growth_ == nullptr || growth_->folded.find() != nullptr; }

bool Graph::wants_folding() const {
  Offset spare = kHarmlessBytes;
  for (std::size_t r = 0; growth_ != nullptr && r < relations_.size(); ++r) {
    const Relation& base = relations_[r];
    const auto& pool = growth_->relations[r].pool;
    const Offset used = pool != nullptr ? pool->bytes() : 0;
    if (used > kMostPoolBytes) return true;
    spare += base.indptr.bytes() + 3 * base.indices.bytes() + base.times.bytes() +
             base.cumulative_weights.bytes() - used;
  }
  return spare < 0;
}

const MovedLists& Graph::moved(int relation) const {
  static const MovedLists kNone;
  return growth_ != nullptr ? growth_->relations.at(relation).moved : kNone;
}

Array<Time> Graph::time_buffer(int type) const {
  const bool has_own = growth_ != nullptr && growth_->times.at(type) != nullptr;
  return has_own ? growth_->times[type]->memory : types_.at(type).times;
}

}  // namespace khop
