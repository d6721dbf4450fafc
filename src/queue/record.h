// A record as bytes: a count, each tensor's description, then each tensor's aligned payload.
#pragma once

#include "khop/queue/queue.h"

namespace khop::queue {

constexpr Offset kAlignment = 64;
constexpr Offset aligned(Offset bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// A positive multiple of kAlignment.
Offset encoded_size(const Record& record);
void encode(const Record& record, std::uint8_t* out);
// Views of `bytes`. Another process wrote them, so every length is checked.
Record decode(const Array<std::uint8_t>& bytes);

}  // namespace khop::queue
