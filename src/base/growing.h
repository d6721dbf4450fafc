#pragma once

#include <algorithm>

#include "khop/base/memory.h"

namespace khop {

// A vector in pooled memory that leaves new elements uninitialised and hands out its contents
// without a copy.
template <class T>
class Growing {
 public:
  // Makes room for `count` more elements, and returns the first of them.
  T* extend(Offset count) {
    if (size_ + count > storage_.size()) {
      const auto larger = pooled_array<T>(std::max(size_ + count, size_ + size_ / 2));
      std::copy_n(storage_.begin(), size_, larger.begin());
      storage_ = larger;
    }
    size_ += count;
    return storage_.begin() + size_ - count;
  }
  void truncate(Offset size) { size_ = size; }

  Offset size() const { return size_; }
  T* data() const { return storage_.begin(); }
  T& operator[](Offset i) const { return storage_[i]; }
  Array<T> array() const { return storage_.slice(0, size_); }

 private:
  Array<T> storage_;
  Offset size_ = 0;
};

}  // namespace khop
