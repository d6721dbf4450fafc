#include "khop/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <system_error>

namespace khop {
namespace {

[[noreturn]] void fail_on(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), path);
}

}  // namespace

Array<std::uint8_t> map_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_on(path);
  const Offset size = status.st_size;
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                     fileno(file.get()), 0);
  if (start == MAP_FAILED) fail_on(path);
  return {Owner(start, [size](void* at) { munmap(at, size); }), static_cast<std::uint8_t*>(start),
          size};
}

Owner allocate_in_file(const std::string& folder, Offset bytes) {
  if (bytes == 0) return {};
  std::string path = folder + "/.scratch-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail_on(folder);
  unlink(path.c_str());
  errno = posix_fallocate(descriptor, 0, bytes);  // or a full disk would be a crash later
  void* start = errno != 0
                    ? MAP_FAILED
                    : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  const int error = errno;
  close(descriptor);
  errno = error;
  if (start == MAP_FAILED) fail_on(folder);
  return {start, [bytes](void* at) { munmap(at, bytes); }};
}

bool exchange_paths(const std::string& first, const std::string& second) {
  if (renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0) {
    return true;
  }
  if (errno != EINVAL && errno != ENOSYS) fail_on(second);
  return false;
}

}  // namespace khop
