// A table that stays on disk, behind a cache that knows which rows the next batches will read.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "khop/base/context.h"

namespace khop {

// Reads many rows of a file at once, past the page cache where the file system allows it.
class RowFile {
 public:
  struct Wanted {
    Offset row;
    std::byte* target;
  };

  // Row i is `row_bytes` from `start + i * row_bytes`. Without `may_use_ring`, or where the kernel
  // refuses io_uring, threads do the reading.
  RowFile(const std::string& path, Offset start, Offset row_bytes, bool may_use_ring = true);

  // `wanted` is sorted. Returns how many bytes came from the file.
  Offset read(std::span<const Wanted> wanted) const;
  // Up to so many rows between two wanted ones are read in passing.
  Offset longest_gap() const;
  Offset row_bytes() const { return row_bytes_; }
  bool uses_ring() const { return uses_ring_; }

 private:
  struct Extent;
  std::vector<Extent> extents_of(std::span<const Wanted> wanted) const;
  void deliver(const Extent& extent, const std::byte* buffer, Offset result) const;
  void read_by_ring(const std::vector<Extent>& extents, Offset buffer_bytes) const;
  void read_by_threads(const std::vector<Extent>& extents, Offset buffer_bytes) const;

  std::string path_;
  Offset start_;
  Offset row_bytes_;
  Offset block_ = 1;  // what a read must be a multiple of
  bool uses_ring_ = false;
  std::shared_ptr<const int> descriptor_;
};

// Which of the next batches read each row. One thread uses it, for one pass of a loader.
class Foresight {
 public:
  static constexpr int kBatches = 16;

  explicit Foresight(Offset rows) : reads_(zeroed_array<std::uint16_t>(rows)) {}

  // The rows of the batch after the last that was announced.
  void announce(const Array<Offset>& ids);
  // The rows of the oldest batch, which is being read.
  void pass(const Array<Offset>& ids);
  // How many batches come before the row's next read; kBatches if none is known.
  int wait_of(Offset row) const;
  Offset rows() const { return reads_.size(); }

 private:
  Array<std::uint16_t> reads_;  // a bit for each batch, by its number modulo kBatches
  Offset announced_ = 0;
  Offset passed_ = 0;
};

class DiskTable {
 public:
  struct Counts {
    Offset cached = 0;  // rows
    Offset read = 0;
    Offset bytes = 0;  // from the file
  };

  DiskTable(RowFile file, Offset rows, Offset capacity);

  // out[i] = row ids[i], as bytes. With `foresight`, which must have announced these ids, the cache
  // then keeps the rows that are read again soonest (Belady, 1966), among them those that the file
  // is read across anyway. Without, it only fills up.
  void gather(const Array<Offset>& ids, const Matrix& out, Foresight* foresight);
  Counts counts(bool reset);

 private:
  std::vector<Offset> within_reach(std::span<const RowFile::Wanted> missing,
                                   const Foresight* foresight) const;
  void admit(std::span<const Offset> offered, const Foresight* foresight);
  std::byte* place_of(Offset row) const;

  RowFile file_;
  std::mutex mutex_;
  Array<NodeId> slots_;  // [row]: one more than its slot, or 0
  Array<Offset> rows_;   // [slot]
  Array<std::byte> cache_;
  Offset used_ = 0;
  Counts counts_;
};

}  // namespace khop
