// How the CPU operators share a graph among threads.
//
// A hub's list is cut into pieces of fixed length, whose partial results are then combined in
// order. So no thread is left alone with a hub, and the arithmetic is the same at any thread count.
#pragma once

#include <mutex>
#include <vector>

#include "base/parallel.h"
#include "base/search.h"
#include "features/cpu/rows.h"
#include "ops/view.h"

namespace khop::cpu {

inline constexpr Offset kPieceEdges = 2048;

// The positions [first, last) of one destination's list.
struct Piece {
  Offset row;
  Offset first;
  Offset last;
  Offset partial;  // which partial result a hub's piece makes; negative for a whole list
};

// Pointers to the source rows of consecutive positions, refilled as the pieces advance.
class RowWindow {
 public:
  RowWindow(const AdjacencyView& adjacency, const TableView& x, Offset end)
      : adjacency_(adjacency), x_(x), end_(end) {}

  const std::byte* const* rows_of(const Piece& piece) {
    if (piece.last > last_) {
      first_ = piece.first;
      last_ = std::min(end_, std::max(piece.last, first_ + kPieceEdges));
      pointers_.resize(last_ - first_ + kRowsAhead);
      const IdView sources = adjacency_.sources;
      find_rows(x_, std::min(end_, last_ + kRowsAhead) - first_, pointers_,
                [sources, first = first_](Offset i) { return sources[first + i]; });
    }
    return pointers_.data() + (piece.first < piece.last ? piece.first - first_ : 0);
  }

 private:
  const AdjacencyView& adjacency_;
  const TableView& x_;
  Offset end_;
  Offset first_ = 0;
  Offset last_ = 0;
  std::vector<const std::byte*> pointers_;
};

class Schedule {
 public:
  // `columns` is the work that one edge or one row takes.
  Schedule(const Context& context, const AdjacencyView& adjacency, Offset columns)
      : context_(context),
        adjacency_(adjacency),
        task_cost_(std::max<Offset>(256, (Offset{1} << 20) / (columns + 16))) {}

  // Calls worker(piece) on every list but the hubs', in order within a task. make_worker(end) makes
  // a task's worker; `end` is the position after the task's last. Returns the hubs' pieces.
  template <class MakeWorker>
  std::vector<Piece> run_lists(const MakeWorker& make_worker) const {
    std::mutex mutex;
    std::vector<Offset> hubs;
    const Offset* indptr = adjacency_.indptr;
    const auto row_at = [&](Offset cost) {
      return bisect(0, adjacency_.rows, [&](Offset row) { return indptr[row] + row < cost; });
    };
    parallel_for(context_, adjacency_.edges + adjacency_.rows, task_cost_,
                 [&](Offset from, Offset to) {
                   const Offset last = row_at(to);
                   auto worker = make_worker(indptr[last]);
                   for (Offset row = row_at(from); row < last; ++row) {
                     if (adjacency_.degree(row) <= kPieceEdges) {
                       worker(Piece{row, indptr[row], indptr[row + 1], -1});
                     } else {
                       const std::lock_guard lock(mutex);
                       hubs.push_back(row);
                     }
                   }
                 });
    std::vector<Piece> pieces;
    for (const Offset row : hubs) {
      for (Offset at = indptr[row]; at < indptr[row + 1]; at += kPieceEdges) {
        pieces.push_back(
            {row, at, std::min(at + kPieceEdges, indptr[row + 1]), std::ssize(pieces)});
      }
    }
    return pieces;
  }

  template <class MakeWorker>
  void run_pieces(const std::vector<Piece>& pieces, const MakeWorker& make_worker) const {
    run_tasks(context_.threads, std::ssize(pieces),
              [&](Offset i) { make_worker(pieces[i].last)(pieces[i]); });
  }

  // Calls combine(row, first, last) with the range of each hub's partial results.
  template <class Combine>
  void combine_hubs(const std::vector<Piece>& pieces, const Combine& combine) const {
    run_tasks(context_.threads, std::ssize(pieces), [&](Offset i) {
      const Offset row = pieces[i].row;
      if (pieces[i].first != adjacency_.indptr[row]) return;
      combine(row, i, i + ceil_div(adjacency_.degree(row), kPieceEdges));
    });
  }

 private:
  const Context& context_;
  const AdjacencyView& adjacency_;
  Offset task_cost_;
};

}  // namespace khop::cpu
