#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "khop/base/error.h"
#include "khop/features/disk.h"
#include "khop/features/gather.h"

namespace khop {
namespace {

constexpr Offset kAhead = 16;

}  // namespace

void Foresight::announce(const Array<Offset>& ids) {
  require(announced_ - passed_ < kBatches, "only ", kBatches, " batches can be foreseen");
  check_row_ids({}, "ids", ids, rows());
  const auto bit = static_cast<std::uint16_t>(1U << (announced_++ % kBatches));
  for (const Offset id : ids) reads_[id] |= bit;
}

void Foresight::pass(const Array<Offset>& ids) {
  require(passed_ < announced_, "a batch must be announced before it is read");
  const auto others = static_cast<std::uint16_t>(~(1U << (passed_++ % kBatches)));
  for (const Offset id : ids) reads_[id] &= others;
}

int Foresight::wait_of(Offset row) const {
  return std::countr_zero(std::rotr(reads_[row], static_cast<int>(passed_ % kBatches)));
}

DiskTable::DiskTable(RowFile file, Offset rows, Offset capacity)
    : file_(std::move(file)),
      slots_(zeroed_array<NodeId>(rows)),
      rows_(zeroed_array<Offset>(std::min({capacity, rows, kMaxNodes - 1}))),
      cache_(zeroed_array<std::byte>(checked_bytes(rows_.size(), file_.row_bytes()))) {}

void DiskTable::gather(const Array<Offset>& ids, const Matrix& out, Foresight* foresight) {
  const Offset bytes = file_.row_bytes();
  require(out.rows == ids.size() && (ids.empty() || out.row_bytes() == bytes) &&
              !out.device.is_cuda() && !ids.device().is_cuda(),
          "gather: the output has the wrong shape, or is not in host memory");
  require(foresight == nullptr || foresight->rows() == slots_.size(),
          "that is another table's foresight");
  check_row_ids({}, "ids", ids, slots_.size());
  if (foresight != nullptr) foresight->pass(ids);

  const std::lock_guard guard(mutex_);
  std::vector<RowFile::Wanted> missing;
  for (Offset i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size()) __builtin_prefetch(&slots_[ids[i + kAhead]]);
    if (slots_[ids[i]] > 0) {
      std::memcpy(out.row<std::byte>(i), place_of(ids[i]), bytes);
    } else {
      missing.push_back({ids[i], out.row<std::byte>(i)});
    }
  }
  std::ranges::sort(missing, {}, &RowFile::Wanted::row);
  counts_.read += std::ssize(missing);
  counts_.cached += ids.size() - std::ssize(missing);

  const std::vector<Offset> offered = within_reach(missing, foresight);
  try {
    admit(offered, foresight);
    std::vector<RowFile::Wanted> wanted = std::move(missing);
    const Offset asked = std::ssize(wanted);
    for (const Offset row : offered) {
      if (slots_[row] > 0) wanted.push_back({row, place_of(row)});
    }
    std::ranges::inplace_merge(wanted, wanted.begin() + asked, {}, &RowFile::Wanted::row);
    counts_.bytes += file_.read(wanted);
  } catch (...) {  // some slots have a row's number but not its bytes
    for (; used_ > 0; --used_) slots_[rows_[used_ - 1]] = 0;
    throw;
  }
}

std::byte* DiskTable::place_of(Offset row) const {
  return &cache_[(slots_[row] - Offset{1}) * file_.row_bytes()];
}

// In order and once each: the missing rows, and those in the gaps that a later batch would miss.
std::vector<Offset> DiskTable::within_reach(std::span<const RowFile::Wanted> missing,
                                            const Foresight* foresight) const {
  std::vector<Offset> rows;
  const Offset gap = foresight != nullptr ? file_.longest_gap() : -1;
  for (const RowFile::Wanted& own : missing) {
    const Offset next = rows.empty() ? own.row : rows.back() + 1;
    for (Offset row = own.row - next <= gap ? next : own.row; row < own.row; ++row) {
      if (slots_[row] == 0 && foresight->wait_of(row) < Foresight::kBatches) rows.push_back(row);
    }
    if (own.row >= next) rows.push_back(own.row);
  }
  return rows;
}

// The row that is wanted soonest takes a free slot, or that of the row that is wanted last.
void DiskTable::admit(std::span<const Offset> offered, const Foresight* foresight) {
  constexpr int kNever = Foresight::kBatches;
  const auto wait_of = [&](Offset row) {
    return foresight != nullptr ? foresight->wait_of(row) : kNever;
  };
  std::array<std::vector<Offset>, kNever + 1> candidates;
  std::array<std::vector<Offset>, kNever + 1> victims;
  for (const Offset row : offered) candidates[wait_of(row)].push_back(row);
  for (Offset slot = 0; foresight != nullptr && !offered.empty() && slot < used_; ++slot) {
    victims[wait_of(rows_[slot])].push_back(slot);
  }
  int latest = kNever;
  for (int wait = 0; wait <= kNever; ++wait) {
    for (const Offset row : candidates[wait]) {
      Offset slot = used_;
      if (used_ < rows_.size()) {
        ++used_;
      } else {
        while (latest > wait && victims[latest].empty()) --latest;
        if (latest <= wait) return;
        slot = victims[latest].back();
        victims[latest].pop_back();
        slots_[rows_[slot]] = 0;
      }
      rows_[slot] = row;
      slots_[row] = static_cast<NodeId>(slot + 1);
    }
  }
}

DiskTable::Counts DiskTable::counts(bool reset) {
  const std::lock_guard guard(mutex_);
  return std::exchange(counts_, reset ? Counts{} : counts_);
}

}  // namespace khop
