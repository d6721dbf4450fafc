// Randomness as a pure function: a draw depends on a key and a counter, and on nothing that ran
// before it. All arithmetic is on integers, so every back end gets the same bits.
#pragma once

#include "khop/base/types.h"

namespace khop {

// The SplitMix64 finaliser (Steele, Lea and Flood), a bijection with full avalanche.
KHOP_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// Maps 64 uniform bits to [0, bound). Any interval's chance is within 2^-64 of its share.
KHOP_HOST_DEVICE inline Offset scale_to(std::uint64_t bits, Offset bound) {
#ifdef __CUDA_ARCH__
  return static_cast<Offset>(__umul64hi(bits, bound));
#else
  return static_cast<Offset>((static_cast<__uint128_t>(bits) * bound) >> 64);
#endif
}

// A random permutation of the 32-bit numbers for each key, on one number or on a vector of them.
template <class Words>
[[gnu::always_inline]] KHOP_HOST_DEVICE inline Words scramble(Words words, std::uint64_t key) {
  words = (words ^ static_cast<std::uint32_t>(key)) * 0xed5ad4bbU;
  words = ((words ^ (words >> 15)) + static_cast<std::uint32_t>(key >> 32)) * 0xac4c1b51U;
  return (words ^ (words >> 15)) * 0x31848babU;
}

// Turns 32 uniform bits into an exponential draw, -ln(1 - bits / 2^32), in units of 2^-32. It is
// never zero. No library's logarithm has the same bits everywhere, so this sums the series of
// atanh.
KHOP_HOST_DEVICE inline Offset exponential(std::uint32_t bits) {
  constexpr std::uint64_t kOne = std::uint64_t{1} << 32;
  constexpr std::uint64_t kLnTwo = 2977044472;
  std::uint64_t rest = kOne - bits;
  std::uint64_t halvings = 0;
  for (; rest <= kOne / 2; rest *= 2) ++halvings;
  const std::uint64_t z = ((kOne - rest) << 32) / (kOne + rest);
  const std::uint64_t square = (z * z) >> 32;
  std::uint64_t series = 0;
  for (std::uint64_t odd = 15; odd > 1; odd -= 2) series = ((series + kOne / odd) * square) >> 32;
  return static_cast<Offset>(halvings * kLnTwo + 2 * (z + ((z * series) >> 32)) + 1);
}

class Rng {
 public:
  Rng() = default;
  KHOP_HOST_DEVICE explicit Rng(std::uint64_t key) : key_(key) {}

  KHOP_HOST_DEVICE std::uint64_t bits(std::uint64_t counter) const {
    return mix(key_ + (counter + 1) * 0x9e3779b97f4a7c15ULL);
  }
  KHOP_HOST_DEVICE Offset below(Offset bound, std::uint64_t counter) const {
    return scale_to(bits(counter), bound);
  }
  // An independent stream for each label.
  KHOP_HOST_DEVICE Rng branch(std::uint64_t label) const { return Rng(bits(label)); }

 private:
  std::uint64_t key_ = 0;
};

// Related user seeds, such as 0, 1 and 2, give unrelated streams.
inline Rng seeded_rng(std::uint64_t random_seed) { return Rng(mix(random_seed)); }

}  // namespace khop
