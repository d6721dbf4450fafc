#pragma once

#include <functional>

#include "khop/base/memory.h"

namespace khop {

// The resources that a call may use. The default is one host thread.
struct Context {
  int threads = 1;
  Device device = {};
  void* stream = nullptr;  // the cudaStream_t that orders all work on a GPU
  // Memory on `device`. On a GPU it must be safe to free while work on `stream` still uses it.
  std::function<Owner(Offset bytes)> allocator = allocate_pooled;
  // Page-locked host memory for transfers. Without this, it comes from a pool of khop's.
  std::function<Owner(Offset bytes)> pinned_allocator = nullptr;

  template <class T>
  Array<T> allocate(Offset size) const {
    Owner owner = allocator(checked_bytes(size, sizeof(T)));
    return {owner, static_cast<T*>(owner.get()), size, device};
  }

  Matrix allocate(DType dtype, Offset rows, Offset columns) const {
    Matrix matrix = allocate<std::uint8_t>(checked_bytes(rows, columns * size_of(dtype)));
    matrix.dtype = dtype;
    matrix.rows = rows;
    matrix.columns = columns;
    matrix.stride = matrix.row_bytes();
    return matrix;
  }
};

}  // namespace khop
