// Loops over the engine's own threads. OpenMP is avoided because it hangs in a forked child.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>

#include "khop/base/context.h"

namespace khop {

// Runs task(0) to task(count - 1) on up to `threads` threads, the caller among them. The first
// exception stops the tasks not yet begun, and is rethrown. Calls may nest and overlap.
void run_tasks(int threads, Offset count, const std::function<void(Offset)>& task);

// Calls body(first, last) on pieces of [0, size). The pieces do not depend on the thread count.
template <class Body>
void parallel_for(const Context& context, Offset size, Offset grain, const Body& body) {
  run_tasks(context.threads, ceil_div(size, grain),
            [&](Offset piece) { body(piece * grain, std::min(size, (piece + 1) * grain)); });
}

inline constexpr Offset kGrain = Offset{1} << 15;  // items per task, for loops with a light body

template <class Body>
void parallel_each(const Context& context, Offset size, const Body& body) {
  parallel_for(context, size, kGrain, [&](Offset first, Offset last) {
    for (Offset i = first; i < last; ++i) body(i);
  });
}

// The least i in [0, size) with test(i), or -1.
template <class Test>
Offset parallel_find(const Context& context, Offset size, const Test& test) {
  std::atomic<Offset> least = size;
  parallel_for(context, size, kGrain, [&](Offset first, Offset last) {
    Offset seen = least.load();
    if (seen < first) return;
    while (first < last && !test(first)) ++first;
    while (first < last && first < seen && !least.compare_exchange_weak(seen, first)) {
    }
  });
  return least < size ? least.load() : -1;
}

}  // namespace khop
