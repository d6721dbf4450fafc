#include "khop/queue/queue.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "queue/ledger.h"
#include "queue/record.h"
#include "queue/segment.h"

namespace khop {
namespace {

using namespace std::chrono_literals;

Record filled(int value, Offset size = 100) {
  return {{"x", "uint8", {size}, Array(std::vector<std::uint8_t>(size, value))}};
}

// An empty record if none comes.
Record next(SampleQueue& queue) { return queue.get(60s).value_or(Record()); }

// Runs `work` in a process that is then killed, and leaves that a zombie for the scope.
class Killed {
 public:
  template <class Work>
  explicit Killed(Work work) : process_(fork()) {
    if (process_ == 0) {
      work();
      raise(SIGKILL);
    }
    siginfo_t info;
    waitid(P_PID, process_, &info, WEXITED | WNOWAIT);
  }
  ~Killed() { waitpid(process_, nullptr, 0); }

 private:
  pid_t process_;
};

queue::Ledger& ledger_of(const queue::Segment& segment) {
  return *reinterpret_cast<queue::Ledger*>(segment.memory.data());
}

TEST(Queue, RecordsKeepTheirDescriptionsAndTheirOrder) {
  auto queue = SampleQueue::create(4096);
  auto other = SampleQueue::attach(queue.descriptor());
  ASSERT_TRUE(queue.put({{"none", "int64", {0, 3}, {}}, filled(7, 3)[0]}, 0ms));
  ASSERT_TRUE(queue.put(filled(8), 0ms));
  const Record first = next(other);
  ASSERT_EQ(first.size(), 2U);
  EXPECT_EQ(first[0].name, "none");
  EXPECT_EQ(first[0].dtype, "int64");
  EXPECT_EQ(first[0].shape, (std::vector<Offset>{0, 3}));
  EXPECT_EQ(std::ranges::count(first[1].bytes, 7), 3);
  EXPECT_EQ(next(other).at(0).bytes[99], 8);
  EXPECT_FALSE(other.get(1ms));
}

TEST(Queue, HeldRecordsKeepTheirRoom) {
  auto queue = SampleQueue::create(256);
  ASSERT_TRUE(queue.put(filled(1), 0ms));
  Array<std::uint8_t> kept = next(queue).at(0).bytes;
  EXPECT_FALSE(queue.put(filled(2), 1ms));
  EXPECT_EQ(queue.usage().held_records, 1);
  kept = {};
  EXPECT_TRUE(queue.put(filled(2), 0ms));
  EXPECT_THROW(queue.put(filled(3, 256), 0ms), ValueError);
}

TEST(Queue, TheNumberOfRecordsIsBounded) {
  auto queue = SampleQueue::create(1 << 20);
  int count = 0;
  while (queue.put({}, 0ms)) ++count;
  EXPECT_EQ(count, queue::kSlots);
}

TEST(Queue, ThreadsPassEveryRecordOnceAndWhole) {
  auto queue = SampleQueue::create(2000);
  std::array<std::atomic<int>, 240> seen{};
  {
    std::vector<std::jthread> threads;
    for (int first = 0; first < 3; ++first) {
      threads.emplace_back([&, first] {
        for (int value = first; value < 240; value += 3) queue.put(filled(value, 1 + value), 60s);
      });
      threads.emplace_back([&] {
        for (int i = 0; i < 80; ++i) {
          const auto bytes = next(queue).at(0).bytes;
          seen.at(bytes[0]) += std::ranges::count(bytes, bytes[0]) == 1 + bytes[0];
        }
      });
    }
  }
  EXPECT_EQ(std::count(seen.begin(), seen.end(), 1), 240);
}

TEST(Queue, AZombieBreaksTheQueueUnlessItLeftFirst) {
  auto queue = SampleQueue::create(4096);
  const Killed polite([&] {
    queue.put(filled(1), 0ms);
    queue.leave();
  });
  EXPECT_EQ(next(queue).at(0).bytes[0], 1);
  const Killed sudden([&] { queue.join(); });
  EXPECT_THROW(queue.get(60s), BrokenQueue);
  EXPECT_THROW(queue.put(filled(1), 0ms), BrokenQueue);
}

TEST(Queue, ALivingChildDoesNotHideItsParentsDeath) {
  auto queue = SampleQueue::create(4096);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const queue::Descriptor reading(ends[0], "pipe"), writing(ends[1], "pipe");
  const Killed parent([&] {
    queue.join();
    if (fork() != 0) return;
    close(writing.number());
    char byte = 0;
    _exit(static_cast<int>(read(reading.number(), &byte, 1)));  // lives until the test ends
  });
  EXPECT_THROW(queue.get(60s), BrokenQueue);
}

TEST(Queue, ADeathWithTheLockInHandBreaksTheQueue) {
  auto queue = SampleQueue::create(4096);
  const auto segment = queue::attach_segment(queue.descriptor());
  const Killed holder([&] {
    const queue::Lock lock(ledger_of(segment));
    raise(SIGKILL);
  });
  EXPECT_THROW(queue.get(60s), BrokenQueue);
  EXPECT_THROW(queue.put(filled(1), 0ms), BrokenQueue);
}

TEST(Queue, AnAbandonedQueueKeepsItsHeldRecords) {
  constexpr Offset kSize = 300'000;
  auto queue = SampleQueue::create(4 * kSize);
  std::vector<Record> records;
  for (int value = 1; value <= 3; ++value) {
    ASSERT_TRUE(queue.put(filled(value, kSize), 0ms));
    records.push_back(next(queue));
  }
  records[0].clear();
  queue.abandon();
  records[2].clear();
  EXPECT_EQ(std::ranges::count(records[1].at(0).bytes, 2), kSize);
  EXPECT_THROW(queue.get(0ms), BrokenQueue);
}

TEST(Queue, ARecordOutsideTheMemoryIsRefused) {
  auto queue = SampleQueue::create(4096);
  const auto segment = queue::attach_segment(queue.descriptor());
  ASSERT_TRUE(queue.put(filled(1), 0ms));
  ledger_of(segment).table[0].start = 4090;
  EXPECT_THROW(queue.get(0ms), BrokenQueue);
  EXPECT_THROW(queue.put(filled(1), 0ms), BrokenQueue);
}

TEST(Queue, ADamagedRecordNeverReachesPastItsEnd) {
  const Record record = filled(1);
  int refused = 0;
  for (Offset at = 0; at < queue::kAlignment; ++at) {
    for (const int value : {0, 2, 127, 255}) {
      const Array bytes(std::vector<std::uint8_t>(queue::encoded_size(record)));
      queue::encode(record, bytes.data());
      bytes[at] = value;
      try {
        for (const auto& tensor : queue::decode(bytes)) EXPECT_LE(tensor.bytes.end(), bytes.end());
      } catch (const BrokenQueue&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(Queue, ImpossibleCapacitiesAndForeignMemoryAreRefused) {
  EXPECT_THROW(SampleQueue::create(0), ValueError);
  EXPECT_THROW(SampleQueue::create(Offset{1} << 55), MemoryError);
  EXPECT_THROW(SampleQueue::attach(queue::create_segment(1 << 20).file.number()), ValueError);
}

}  // namespace
}  // namespace khop
