#include <algorithm>

#include "base/cuda/runtime.h"
#include "khop/base/error.h"
#include "khop/sample/gpu.h"

namespace khop {
namespace {

constexpr Offset kLockedBytes = Offset{1} << 20;  // a smaller array may share its pages with others

template <class T>
void pin_array(const Context& context, Array<T>& array) {
  if (array.bytes() >= kLockedBytes) {
    try {
      const Matrix locked = register_host(context, array);
      array = {locked.owner, locked.row<T>(0), array.size(), context.device};
      return;
    } catch (const CudaError&) {  // some mapped files cannot be locked
    }
  }
  const Owner copy = cuda::allocate_pinned(context, array.bytes());
  std::copy(array.begin(), array.end(), static_cast<T*>(copy.get()));
  array = {copy, static_cast<T*>(copy.get()), array.size(), context.device};
}

void pin_relation(const Context& context, Relation& relation) {
  pin_array(context, relation.indices);
  for (Array<Offset>* array : {&relation.indptr, &relation.edge_ids, &relation.times,
                               &relation.cumulative_weights, &relation.zeros_before}) {
    pin_array(context, *array);
  }
}

}  // namespace

ResidentGraph pin(const Context& context, const Graph& graph) {
  ResidentGraph pinned{graph, graph.types(), graph.relations()};
  for (NodeType& type : pinned.types) pin_array(context, type.times);
  for (Relation& relation : pinned.relations) pin_relation(context, relation);
  return pinned;
}

ResidentGraph follow(const Context& context, const ResidentGraph& base, const Graph& grown) {
  const auto starts = [](const Relation& relation) { return relation.indptr.data(); };
  require(std::ranges::equal(base.host.bases(), grown.bases(), {}, starts, starts),
          "the graph did not grow from this one");
  ResidentGraph resident{grown, base.types, base.relations, base.types};
  for (int t = 0; t < std::ssize(base.types); ++t) {
    NodeType& type = resident.later_types[t];
    if (type.count == grown.types()[t].count) continue;
    type = {type.name, grown.types()[t].count, grown.time_buffer(t)};
    pin_array(context, type.times);
  }
  for (int r = 0; r < std::ssize(base.relations); ++r) {
    MovedLists& moved = resident.moved.emplace_back(grown.moved(r));
    if (moved.pages.empty()) continue;
    pin_relation(context, moved.lists);
    pin_array(context, moved.pages);
  }
  return resident;
}

}  // namespace khop
