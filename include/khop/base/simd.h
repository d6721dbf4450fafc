// Which build of the CPU kernels runs. The widest that the CPU supports is the default;
// the environment variable KHOP_SIMD or set_simd_level forces another.
#pragma once

#include <string>
#include <vector>

namespace khop {

// The names of the levels that this CPU can run, the default last.
std::vector<std::string> simd_levels();
std::string simd_level();
void set_simd_level(const std::string& name);

}  // namespace khop
