#pragma once

#include "khop/base/context.h"

namespace khop::cuda {

// Serves many allocations from one, which lives until the last of them dies. What does not fit goes
// to the context's own allocator.
class Arena {
 public:
  // The bytes that an array of `size` Offsets takes here.
  static Offset room_for(Offset size) { return aligned(checked_bytes(size, sizeof(Offset))); }

  explicit Arena(Context context, Offset bytes = 0)
      : source_(std::move(context)), context_(source_) {
    context_.allocator = [this](Offset wanted) { return take(wanted); };
    resize(bytes);
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() = default;

  // The given context, but allocating from here.
  const Context& context() { return context_; }

  // Starts over, with room for all that was asked since the last time. The arrays given out before
  // must be dead; the stream orders the work that is still queued on them.
  void reuse() {
    if (asked_ > memory_.size()) resize(asked_ + asked_ / 8);
    asked_ = 0;
  }

 private:
  static Offset aligned(Offset bytes) { return ceil_div(bytes, 256) * 256; }

  void resize(Offset bytes) {
    memory_ = {};
    if (bytes > 0) memory_ = source_.allocate<std::uint8_t>(bytes);
  }

  Owner take(Offset bytes) {
    if (bytes == 0) return {};
    const Offset start = std::exchange(asked_, asked_ + aligned(bytes));
    return asked_ <= memory_.size() ? Owner(memory_.owner(), memory_.begin() + start)
                                    : source_.allocator(bytes);
  }

  Context source_;
  Context context_;
  Array<std::uint8_t> memory_;
  Offset asked_ = 0;
};

}  // namespace khop::cuda
