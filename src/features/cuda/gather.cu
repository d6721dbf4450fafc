// Neighbouring threads copy neighbouring pieces of a row, 16 bytes each where alignment allows,
// from whichever tier holds it.
#include <array>
#include <cstring>

#include "base/cuda/warp.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "features/back_ends.h"

namespace khop::cuda {
namespace {

constexpr Offset kStagingBytes = Offset{32} << 20;
constexpr Offset kCountingThreads = 8192;
// These many blocks keep enough reads in flight to fill PCIe, and leave most of a GPU to the model.
constexpr Offset kLinkBlocks = 32;
constexpr Offset kPacksPerWarp = 512;
constexpr int kReadsInFlight = 4;  // in each lane

struct RowCopy {
  TableView table;
  std::byte* out;
  Offset stride;
  Offset rows;
  Offset most_blocks;
  const float* scales;  // of codes
  Offset columns;
};

template <class From, class To, int Count>
struct CopyRows : RowCopy {
  using Source = Pack<From, Count>;
  Offset packs;  // in a row
  Offset rows_per_warp;

  KHOP_HOST_DEVICE void store(const Source& from, Offset row, Offset pack) const {
    Pack<To, Count> to;
    for (int k = 0; k < Count; ++k) to.at[k] = static_cast<To>(from.at[k]);
    if constexpr (std::is_same_v<From, std::int8_t>) {
      const float* own = scales + pack * Count;
      for (int k = 0; k < Count; ++k) to.at[k] = to.at[k] * own[k] + own[columns + k];
    }
    reinterpret_cast<Pack<To, Count>*>(out + row * stride)[pack] = to;
  }

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    const RowAndLane at(i, packs);
    store(load(reinterpret_cast<const Source*>(table.row(at.row)) + at.lane), at.row, at.lane);
  }

  // Each lane looks up one row, and then all copy those rows' packs as one run.
  KHOP_DEVICE void operator()(const Warp& warp, Offset i) const {
    const Offset first = i * rows_per_warp;
    const Offset count = least(rows_per_warp, rows - first);
    const auto starts = warp.map([&](int lane) {
      return reinterpret_cast<const Source*>(lane < count ? table.row(first + lane) : nullptr);
    });
    for (Offset done = 0; done < count * packs; done += kReadsInFlight * kWarpLanes) {
      // NOLINTBEGIN(modernize-avoid-c-arrays)
      Lanes<RowAndLane> at[kReadsInFlight];
      Lanes<Source> read[kReadsInFlight];
      KHOP_UNROLL
      for (int k = 0; k < kReadsInFlight; ++k) {
        at[k] = warp.map([&](int lane) { return RowAndLane(done + k * kWarpLanes + lane, packs); });
        const auto start =
            warp.shuffle(starts, [&](int lane) { return static_cast<int>(at[k][lane].row & 31); });
        read[k] = warp.map([&](int lane) {
          return at[k][lane].row < count ? load(start[lane] + at[k][lane].lane) : Source{};
        });
      }
      KHOP_UNROLL
      for (int k = 0; k < kReadsInFlight; ++k) {
        warp.each([&](int lane) {
          const RowAndLane place = at[k][lane];
          if (place.row < count) store(read[k][lane], first + place.row, place.lane);
        });
      }
      // NOLINTEND(modernize-avoid-c-arrays)
    }
  }
};

// Copies rows of `bytes`, in the largest packs that `alignment` allows.
template <class From, class To, int Count>
void copy_rows(const Context& context, const RowCopy& job, Offset bytes, Offset alignment,
               const Matrix& out) {
  constexpr Offset kBytes = sizeof(Pack<From, Count>);
  if constexpr (Count > 1) {
    if (bytes % kBytes != 0 || alignment < kBytes ||
        alignment_of(out) < Offset{alignof(Pack<To, Count>)}) {
      return copy_rows<From, To, Count / 2>(context, job, bytes, alignment, out);
    }
  }
  const Offset packs = bytes / kBytes;
  const CopyRows<From, To, Count> body{job, packs,
                                       std::clamp<Offset>(kPacksPerWarp / packs, 1, kWarpLanes)};
  if (!uses_warps()) return launch(context, "gather", job.rows * packs, body, job.most_blocks);
  launch_warps(context, "gather", ceil_div(job.rows, body.rows_per_warp), body, job.most_blocks);
}

void gather_readable(const Context& context, const Table& table, const Array<Offset>& ids,
                     const Matrix& out) {
  const RowCopy job{view_of(table, ids),
                    out.data,
                    out.stride,
                    out.rows,
                    table.in_host_memory ? kLinkBlocks : kMaxBlocks,
                    table.scales.data(),
                    out.columns};
  const Offset bytes = table.rows.row_bytes();
  const Offset alignment = alignment_of(table);
  if (!table.scales.empty()) {
    copy_rows<std::int8_t, float, 4>(context, job, bytes, alignment, out);
  } else if (out.dtype != table.rows.dtype) {
    const bool half = table.rows.dtype == DType::float16;
    (half ? copy_rows<Float16, float, 8> : copy_rows<BFloat16, float, 8>)(context, job, bytes,
                                                                          alignment, out);
  } else if ((bytes | alignment | alignment_of(out)) % 4 == 0) {
    copy_rows<std::uint32_t, std::uint32_t, 4>(context, job, bytes, alignment, out);
  } else {
    copy_rows<std::uint8_t, std::uint8_t, 2>(context, job, bytes, alignment, out);
  }
}

// The host copies the uncached rows into one buffer while the GPU reads the other.
void gather_staged(const Context& context, const Table& table, const Array<Offset>& ids,
                   const Matrix& out) {
  std::array<InFlight, 2> buffers{InFlight(context), InFlight(context)};
  const auto host_ids = buffers[0].download(ids);
  buffers[0].wait();
  const Offset bytes = table.rows.row_bytes();
  const Offset step = std::max<Offset>(kStagingBytes / bytes, 1);
  for (Offset first = 0; first < ids.size(); first += step) {
    InFlight& buffer = buffers[first / step % 2];
    if (first >= 2 * step) buffer.wait();
    const Offset count = std::min(step, ids.size() - first);
    // A table of this piece alone. The places of its cached rows are left unwritten and unread.
    Table piece{table.rows, buffer.pinned<NodeId>(count), table.shards};
    piece.rows.data =
        reinterpret_cast<std::byte*>(buffer.pinned<std::uint8_t>(count * bytes).data());
    piece.rows.stride = bytes;
    parallel_for(context, count, 256, [&](Offset from, Offset to) {
      for (Offset i = from; i < to; ++i) {
        const Offset id = host_ids[first + i];
        piece.slots[i] = table.host_slots.empty() ? -1 : table.host_slots[id];
        if (piece.slots[i] < 0)
          std::memcpy(piece.rows.row<void>(i), table.rows.row<void>(id), bytes);
      }
    });
    piece.slots = upload_pinned(context, piece.slots);
    piece.in_host_memory = true;
    piece.scales = table.scales;
    Matrix part = out;
    part.data = out.row<std::byte>(first);
    part.rows = count;
    gather_readable(context, piece, {}, part);
    buffer.mark();
  }
}

}  // namespace

Offset alignment_of(const Table& table) {
  Offset alignment = alignment_of(table.rows);
  for (const Matrix& shard : table.shards) alignment = std::min(alignment, alignment_of(shard));
  return alignment;
}

void gather(const Context& context, const Table& table, const Array<Offset>& ids,
            const Matrix& out) {
  if (table.staged) return gather_staged(context, table, ids, out);
  require(table.rows.device == context.device, "gather: the table is on ", table.rows.device.name(),
          " instead of ", context.device.name());
  gather_readable(context, table, ids, out);
}

void count_hits(const Context& context, const TableView& table, Offset count,
                const Array<Offset>& hits) {
  Offset* totals = hits.data();
  const Offset threads = std::min(count, Offset{kCountingThreads});
  launch(context, "count_hits", threads * hits.size(), [=] KHOP_HOST_DEVICE(Offset i) {
    const RowAndLane tier(i, threads);
    Offset found = 0;
    for (Offset row = tier.lane; row < count; row += threads)
      found += table.tier(row) == tier.row ? 1 : 0;
    if (found > 0) AtomicRef<Offset>(totals[tier.row]).fetch_add(found, kRelaxed);
  });
}

}  // namespace khop::cuda
