// A bounded first-in, first-out queue of records in memory that processes share.
#pragma once

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "khop/base/context.h"

namespace khop {

// A process died while it used the queue, or the queue's memory is damaged. There is no recovery.
struct BrokenQueue : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A contiguous tensor. The queue carries its type and shape without interpreting them.
struct NamedTensor {
  std::string name;
  std::string dtype;
  std::vector<Offset> shape;
  Array<std::uint8_t> bytes;
};
using Record = std::vector<NamedTensor>;

struct QueueUsage {
  Offset queued_records = 0;
  Offset held_records = 0;  // taken by a consumer that still has their tensors
  Offset held_bytes = 0;
  // A put lacks room that only waiting processes can give back, and this process is one of them.
  bool deadlocked = false;
};

// Any number of threads and processes may put and get. A forked child uses the object that it
// inherited; any other process attaches to a copy of `descriptor()`.
class SampleQueue {
 public:
  using Timeout = std::chrono::milliseconds;

  // Takes all its memory now; a MemoryError if that cannot be had.
  static SampleQueue create(Offset capacity);
  // The caller keeps `descriptor`.
  static SampleQueue attach(int descriptor);

  SampleQueue(SampleQueue&&) = default;
  ~SampleQueue() { leave(); }

  int descriptor() const;
  Offset capacity() const;

  // Copies the record in. False if no room came in time.
  bool put(const Record& record, Timeout timeout);
  // The oldest record, in place. Its room returns when the last of its arrays dies.
  std::optional<Record> get(Timeout timeout);
  QueueUsage usage();

  // From `join`, which `put` and `get` imply, until `leave`, this process's end breaks the queue.
  void join();
  void leave() noexcept;

  // For the only consumer, once nobody puts any more: ends the queue, and from now on keeps no
  // more memory than the records that are still held.
  void abandon();

  // Page-locks the memory in this process, for as long as the queue or one of its records lives.
  void pin(const Context& context);

 private:
  struct State;
  explicit SampleQueue(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

}  // namespace khop
