// The file operations that stored datasets need. Failures throw std::system_error.
#pragma once

#include <string>

#include "khop/base/array.h"

namespace khop {

// Maps a whole file, which may be larger than memory. Writes stay private to the process.
Array<std::uint8_t> map_file(const std::string& path);

// Swaps two paths in one step. Returns false where the file system cannot.
bool exchange_paths(const std::string& first, const std::string& second);

// Zeroed memory in a nameless file of that folder, which the system can write out when it is short.
Owner allocate_in_file(const std::string& folder, Offset bytes);

}  // namespace khop
