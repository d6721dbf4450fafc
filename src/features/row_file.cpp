// Rows that lie close together are read as one extent, and many extents are in flight at once.
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#ifdef KHOP_LIBURING
#include <liburing.h>
#endif

#include "base/parallel.h"
#include "khop/base/error.h"
#include "khop/features/disk.h"

namespace khop {
namespace {

constexpr Offset kPage = 4096;
constexpr Offset kGapBytes = 32768;  // reading this much in vain costs less than another request
constexpr Offset kExtentBytes = Offset{1} << 18;
constexpr int kInFlight = 32;

Offset rounded_up(Offset bytes, Offset step) { return ceil_div(bytes, step) * step; }

// Memory at a page's start, which a direct read needs.
Array<std::byte> aligned_bytes(Offset size) {
  const auto memory = pooled_array<std::byte>(size + kPage);
  const auto address = static_cast<Offset>(reinterpret_cast<std::uintptr_t>(memory.data()));
  const Offset skipped = rounded_up(address, kPage) - address;
  return memory.slice(skipped, skipped + size);
}

std::shared_ptr<const int> opened(const std::string& path, int flags) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | flags);
  if (descriptor < 0) return nullptr;
  return {new int(descriptor), [](const int* own) { close(*std::unique_ptr<const int>(own)); }};
}

#ifdef KHOP_LIBURING
class Ring {
 public:
  Ring() : is_open_(io_uring_queue_init(kInFlight, &ring_, 0) == 0) {}
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() {
    // The kernel writes into the buffers for as long as a read is under way.
    while (waiting_ > 0 && next().first >= 0) {
    }
    if (is_open_) io_uring_queue_exit(&ring_);
  }

  bool is_open() const { return is_open_; }
  void start(int descriptor, std::byte* buffer, Offset bytes, Offset from, int tag) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    io_uring_prep_read(entry, descriptor, buffer, static_cast<unsigned>(bytes), from);
    entry->user_data = tag;
    ++waiting_;
  }
  // A finished read's tag and result; or -1 and the ring's own error.
  std::pair<int, int> next() {
    io_uring_cqe* done = nullptr;
    while (io_uring_peek_cqe(&ring_, &done) != 0) {
      const int result = io_uring_submit_and_wait(&ring_, 1);
      if (result < 0 && result != -EINTR && result != -EAGAIN) return {-1, result};
    }
    const std::pair found(static_cast<int>(done->user_data), done->res);
    io_uring_cqe_seen(&ring_, done);
    --waiting_;
    return found;
  }

 private:
  io_uring ring_{};
  bool is_open_;
  int waiting_ = 0;
};
#endif

}  // namespace

struct RowFile::Extent {
  Offset from;
  Offset bytes;
  std::span<const Wanted> rows;
};

RowFile::RowFile(const std::string& path, Offset start, Offset row_bytes,
                 [[maybe_unused]] bool may_use_ring)
    : path_(path), start_(start), row_bytes_(row_bytes), descriptor_(opened(path, O_DIRECT)) {
  require(start >= 0 && row_bytes > 0 && row_bytes <= kMaxNodes / 2, "a row of ", row_bytes,
          " bytes cannot be read from disk");
  const auto probe = aligned_bytes(kPage);
  for (const Offset block : {kPage, Offset{512}}) {
    if (descriptor_ && pread(*descriptor_, probe.data(), block, block % kPage) >= 0) block_ = block;
  }
  if (block_ == 1) descriptor_ = opened(path, 0);
  if (!descriptor_) throw std::system_error(errno, std::generic_category(), path);
#ifdef KHOP_LIBURING
  if (Ring ring; may_use_ring && ring.is_open()) {  // an old kernel has rings, but not their reads
    ring.start(*descriptor_, probe.data(), kPage, 0, 0);
    uses_ring_ = ring.next().second >= 0;
  }
#endif
}

std::vector<RowFile::Extent> RowFile::extents_of(std::span<const Wanted> wanted) const {
  std::vector<Extent> extents;
  for (const Wanted& own : wanted) {
    const Offset first = start_ + own.row * row_bytes_;
    const Offset from = first / block_ * block_;
    const Offset end = rounded_up(first + row_bytes_, block_);
    Extent* last = extents.empty() ? nullptr : &extents.back();
    if (last != nullptr && from <= last->from + last->bytes + kGapBytes &&
        end - last->from <= kExtentBytes) {
      *last = {last->from, end - last->from, {last->rows.data(), last->rows.size() + 1}};
    } else {
      extents.push_back({from, end - from, {&own, 1}});
    }
  }
  return extents;
}

// `result` is what the read returned: its bytes, which at the file's end are fewer, or -errno.
void RowFile::deliver(const Extent& extent, const std::byte* buffer, Offset result) const {
  const Offset needed = start_ + (extent.rows.back().row + 1) * row_bytes_ - extent.from;
  if (result < needed) {
    throw std::system_error(result < 0 ? static_cast<int>(-result) : ENODATA,
                            std::generic_category(), path_);
  }
  for (const Wanted& own : extent.rows) {
    std::memcpy(own.target, buffer + (start_ + own.row * row_bytes_ - extent.from), row_bytes_);
  }
}

Offset RowFile::longest_gap() const { return kGapBytes / row_bytes_; }

Offset RowFile::read(std::span<const Wanted> wanted) const {
  const std::vector<Extent> extents = extents_of(wanted);
  Offset longest = 0;
  Offset total = 0;
  for (const Extent& extent : extents) {
    longest = std::max(longest, rounded_up(extent.bytes, kPage));
    total += extent.bytes;
  }
  if (total > 0) uses_ring_ ? read_by_ring(extents, longest) : read_by_threads(extents, longest);
  return total;
}

void RowFile::read_by_ring(const std::vector<Extent>& extents, Offset buffer_bytes) const {
#ifdef KHOP_LIBURING
  const auto lanes = static_cast<int>(std::min<Offset>(kInFlight, std::ssize(extents)));
  const auto buffers = aligned_bytes(lanes * buffer_bytes);
  if (Ring ring; ring.is_open()) {
    std::vector<const Extent*> reading(lanes);
    auto upcoming = extents.begin();
    const auto start = [&](int lane) {
      const Extent* own = reading[lane] = &*upcoming++;
      ring.start(*descriptor_, &buffers[lane * buffer_bytes], own->bytes, own->from, lane);
    };
    for (int lane = 0; lane < lanes; ++lane) start(lane);
    for (std::size_t done = 0; done < extents.size(); ++done) {
      const auto [lane, result] = ring.next();
      if (lane < 0) throw std::system_error(-result, std::generic_category(), path_);
      deliver(*reading[lane], &buffers[lane * buffer_bytes], result);
      if (upcoming != extents.end()) start(lane);
    }
    return;
  }
#endif
  read_by_threads(extents, buffer_bytes);
}

void RowFile::read_by_threads(const std::vector<Extent>& extents, Offset buffer_bytes) const {
  run_tasks(kInFlight / 2, std::ssize(extents), [&](Offset i) {
    const auto buffer = aligned_bytes(buffer_bytes);
    Offset result = 0;
    do {
      result = pread(*descriptor_, buffer.data(), extents[i].bytes, extents[i].from);
    } while (result < 0 && errno == EINTR);
    deliver(extents[i], buffer.data(), result < 0 ? -errno : result);
  });
}

}  // namespace khop
