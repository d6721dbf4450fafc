// The ids of a list that scramble lowest. Only kernels.cpp includes this.
//
// Ranks are uniform, so a limit that lets a few more through than are wanted is known beforehand.
// One pass keeps those, and each of them then counts how many of the others are lower.
#pragma once

#include "base/cpu/vectors.h"
#include "base/random.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace khop {
namespace {

constexpr int kWords = kBytes / 4;
constexpr int kMostKept = 128;
using Words = Vector<std::uint32_t, kWords>;
using WordFlags = Vector<std::int32_t, kWords>;

inline unsigned bits_of(WordFlags flags) {
#if KHOP_VECTOR_BYTES == 64 && defined(__AVX512DQ__)
  return _mm512_movepi32_mask(__builtin_bit_cast(__m512i, flags));
#elif KHOP_VECTOR_BYTES == 32 && defined(__AVX__)
  return _mm256_movemask_ps(__builtin_bit_cast(__m256, flags));
#elif KHOP_VECTOR_BYTES == 16 && defined(__SSE2__)
  return _mm_movemask_ps(__builtin_bit_cast(__m128, flags));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kWords; ++lane) bits |= (flags[lane] & 1U) << lane;
  return bits;
#endif
}

// Writes the lanes whose bits are set side by side, and perhaps others after them.
inline void compress(Words values, unsigned bits, std::uint32_t* out) {
#if KHOP_VECTOR_BYTES == 64 && defined(__AVX512F__)
  store_raw(out, _mm512_maskz_compress_epi32(bits, __builtin_bit_cast(__m512i, values)));
#else
  for (; bits != 0; bits &= bits - 1) *out++ = values[__builtin_ctz(bits)];
#endif
}

inline bool lowest_ranks(const IdList& list, std::uint64_t key, Offset count, Offset* picks) {
  const auto [ids, first, size, upcoming] = list;
  __builtin_prefetch(ids + upcoming[0], 0, 2);
  if (count > kMostKept / 2 || size > kMaxNodes) return false;
  Words lanes;
  for (int lane = 0; lane < kWords; ++lane) lanes[lane] = lane;
  std::uint32_t ranks[kMostKept + kWords];   // NOLINT(modernize-avoid-c-arrays)
  std::uint32_t places[kMostKept + kWords];  // NOLINT(modernize-avoid-c-arrays)
  const auto end = static_cast<std::uint32_t>(size);
  std::uint32_t kept = 0;
  for (Offset hoped = count + count / 2 + 4; kept < count; hoped *= 2) {
    const std::uint32_t limit = hoped >= size ? ~0U : ~0U / end * static_cast<std::uint32_t>(hoped);
    kept = 0;
    for (std::uint32_t at = 0; at < end; at += kWords) {
      __builtin_prefetch(ids + upcoming[1 + at / kIdsPerLine], 0, 2);
      const Words own = scramble(load_raw<Words>(ids + first + at), key);
      const unsigned low = bits_of((own <= limit) & (lanes + at < end));
      compress(own, low, ranks + kept);
      compress(lanes + at, low, places + kept);
      kept += __builtin_popcount(low);
      if (kept > kMostKept) return false;
    }
  }
  std::uint32_t chosen = 0;
  for (std::uint32_t at = 0; at < kept; at += kWords) {
    const auto own = load_raw<Words>(ranks + at);
    WordFlags lower{};
    for (std::uint32_t other = 0; other < kept; ++other) {
      lower -= (ranks[other] < own) | ((ranks[other] == own) & (other < lanes + at));
    }
    const unsigned low = bits_of((lower < static_cast<int>(count)) & (lanes + at < kept));
    compress(load_raw<Words>(places + at), low, places + chosen);
    chosen += __builtin_popcount(low);
  }
  for (Offset i = 0; i < count; ++i) picks[i] = first + places[i];
  return true;
}

}  // namespace
}  // namespace khop
