#pragma once

#include "khop/base/types.h"

namespace khop {

// A binary search one probe at a time, so that a CPU can run many in step and overlap their
// cache misses. It ends with `first` at the first position that is not before the target.
struct Bisection {
  Offset first = 0;
  Offset count = 0;

  KHOP_HOST_DEVICE bool done() const { return count <= 0; }
  KHOP_HOST_DEVICE Offset probe() const { return first + (count >> 1); }
  KHOP_HOST_DEVICE void step(bool probe_is_before) {
    const Offset before = probe_is_before ? 1 : 0;
    first += -before & ((count >> 1) + 1);
    count = (count - before) >> 1;
  }
};

// The first i in [first, last) where is_before(i) is false, or `last`.
template <class IsBefore>
KHOP_HOST_DEVICE Offset bisect(Offset first, Offset last, const IsBefore& is_before) {
  Bisection search{first, last - first};
  while (!search.done()) search.step(is_before(search.probe()));
  return search.first;
}

// The list that holds `position`, among `lists` lists that start at indptr[0], indptr[1], ...
KHOP_HOST_DEVICE inline Offset list_of(const Offset* indptr, Offset lists, Offset position) {
  return bisect(0, lists, [=](Offset i) { return indptr[i + 1] <= position; });
}

}  // namespace khop
