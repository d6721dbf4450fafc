#pragma once

#include "base/cuda/launch.h"
#include "base/random.h"

namespace khop::cuda {

// A hash table that many threads fill at once, keeping the least value offered for each key. Which
// slot a key gets depends on timing, but the values do not.
struct KeyTableView {
  using Key = unsigned long long;
  static constexpr Key kNoKey = ~Key{0};

  Key* keys = nullptr;
  std::uint32_t* values = nullptr;
  Offset slots = 0;

  KHOP_HOST_DEVICE Offset next(Offset slot) const { return slot + 1 < slots ? slot + 1 : 0; }

  // Returns the key's slot.
  KHOP_HOST_DEVICE Offset offer(Key key, std::uint32_t value) const {
    for (Offset slot = scale_to(mix(key), slots);; slot = next(slot)) {
      Key found = kNoKey;
      if (!AtomicRef<Key>(keys[slot]).compare_exchange_strong(found, key, kRelaxed) &&
          found != key) {
        continue;
      }
      const AtomicRef<std::uint32_t> least(values[slot]);
#ifdef __CUDA_ARCH__
      least.fetch_min(value, kRelaxed);
#else
      std::uint32_t seen = least.load(kRelaxed);
      while (value < seen && !least.compare_exchange_weak(seen, value, kRelaxed)) {
      }
#endif
      return slot;
    }
  }

  // The key's slot, or -1. Not while keys are being offered.
  KHOP_HOST_DEVICE Offset find(Key key) const {
    for (Offset slot = scale_to(mix(key), slots);; slot = next(slot)) {
      if (keys[slot] == key) return slot;
      if (keys[slot] == kNoKey) return -1;
    }
  }
};

struct KeyTable {
  KeyTable() = default;
  KeyTable(const Context& context, Offset most_keys) {
    const Offset slots = most_keys + most_keys / 2 + 1;
    memory = context.allocate<std::uint8_t>(checked_bytes(slots, 12));
    fill(context, memory.data(), 0xff, memory.bytes());
    view.keys = reinterpret_cast<KeyTableView::Key*>(memory.data());
    view.values = reinterpret_cast<std::uint32_t*>(view.keys + slots);
    view.slots = slots;
  }

  Array<std::uint8_t> memory;
  KeyTableView view;
};

KHOP_HOST_DEVICE inline KeyTableView::Key node_key(Offset node, Offset root) {
  return (static_cast<KeyTableView::Key>(root) << 32) | static_cast<KeyTableView::Key>(node);
}

}  // namespace khop::cuda
