#include <algorithm>

#include "base/cuda/runtime.h"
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

}  // namespace

ResidentGraph pin(const Context& context, const Graph& graph) {
  ResidentGraph pinned{graph, graph.types(), graph.relations()};
  for (NodeType& type : pinned.types) pin_array(context, type.times);
  for (Relation& relation : pinned.relations) {
    pin_array(context, relation.indices);
    for (Array<Offset>* array : {&relation.indptr, &relation.edge_ids, &relation.times,
                                 &relation.cumulative_weights, &relation.zeros_before}) {
      pin_array(context, *array);
    }
  }
  return pinned;
}

}  // namespace khop
