// Shared memory without a name, which the kernel frees with its last user, and the kernel's word on
// which of those users are alive.
#pragma once

#include <optional>
#include <utility>

#include "khop/base/array.h"

namespace khop::queue {

class Descriptor {
 public:
  // Throws the error of the call that returned a negative `number`.
  Descriptor(int number, const char* call);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor();
  int number() const { return number_; }

 private:
  int number_;
};

struct Segment {
  Descriptor file;
  Array<std::uint8_t> memory;
};

// Zeroed, with every page reserved and the size sealed, so that no access can be a bus error.
Segment create_segment(Offset bytes);
Segment attach_segment(int descriptor);

// A claim on one numbered seat of a segment. It is a file lock, so it ends with its process, before
// that is reaped, and whatever becomes of its process id. A forked child inherits no claim.
class Claim {
 public:
  explicit Claim(const Segment& segment);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  bool take(int seat);
  // False in a forked child.
  bool is_ours() const { return file_.has_value(); }

 private:
  struct Registry;
  static Registry& registry();
  std::optional<Descriptor> file_;
};

bool is_claimed(const Segment& segment, int seat);

}  // namespace khop::queue
