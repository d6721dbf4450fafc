// join_relations, for the host and for a GPU.
#include <numeric>

#include "base/cuda/launch.h"
#include "base/parallel.h"
#include "ops/back_ends.h"

namespace khop {
namespace {

// One relation's share. A job over it takes its destinations, or its edges.
struct Part {
  Offset size = 0;
  const Offset* indptr = nullptr;
  IdView sources;
  Offset first_source = 0;
  Offset first_destination = 0;
  Offset first_edge = 0;
  Offset first_row = 0;  // among all the relations' destinations

  KHOP_HOST_DEVICE bool has_edges(Offset row) const { return indptr[row] < indptr[row + 1]; }
};

struct Output {
  Offset* indptr;
  NodeId* sources;
  NodeId* destinations;

  KHOP_HOST_DEVICE void write_list(const Part& part, Offset row, Offset list) const {
    if (list == 0) indptr[0] = 0;
    indptr[list + 1] = part.first_edge + part.indptr[row + 1];
    destinations[list] = static_cast<NodeId>(part.first_destination + row);
  }
  KHOP_HOST_DEVICE void write_edge(const Part& part, Offset at) const {
    sources[part.first_edge + at] = static_cast<NodeId>(part.first_source + part.sources[at]);
  }
};

struct MarkLists : Part {
  Offset* marks = nullptr;
  KHOP_HOST_DEVICE void operator()(Offset row) const {
    marks[first_row + row] = has_edges(row) ? 1 : 0;
  }
};

struct ReadStart {
  Offset size;
  const Offset* from;
  Offset* to;
  KHOP_HOST_DEVICE void operator()(Offset) const { *to = *from; }
};

struct WritePart : Part {
  Offset rows = 0;
  Offset edges = 0;
  const Offset* lists = nullptr;  // the number of lists before each row
  Output out = {};
  KHOP_HOST_DEVICE void operator()(Offset i) const {
    if (i < rows && has_edges(i)) out.write_list(*this, i, lists[first_row + i]);
    if (i < edges) out.write_edge(*this, i);
  }
};

// With a last, empty part, which says where the others end.
std::vector<Part> parts_of(const std::vector<PlacedRelation>& relations) {
  std::vector<Part> parts;
  Part next;
  for (const auto& [edges, first_source, first_destination] : relations) {
    parts.push_back({edges.num_destinations(), edges.indptr.data(), IdView(edges.indices),
                     first_source, first_destination, next.first_edge, next.first_row});
    next.first_edge += edges.num_edges();
    next.first_row += edges.num_destinations();
  }
  parts.push_back(next);
  return parts;
}

// `starts` has the number of lists before each part.
Output allocate(const Context& context, const std::vector<Part>& parts,
                std::span<const Offset> starts, JoinedRelations& joined) {
  for (std::size_t r = 1; r < starts.size(); ++r)
    joined.counts.push_back(starts[r] - starts[r - 1]);
  const auto sources = context.allocate<NodeId>(parts.back().first_edge);
  joined.lists.indices = sources;
  joined.lists.indptr = context.allocate<Offset>(starts.back() + 1);
  joined.destinations = context.allocate<NodeId>(starts.back());
  return {joined.lists.indptr.data(), sources.data(), joined.destinations.data()};
}

}  // namespace

JoinedRelations cpu::join_relations(const Context& context,
                                    const std::vector<PlacedRelation>& relations) {
  const std::vector<Part> parts = parts_of(relations);
  std::vector<Offset> starts(parts.size());
  run_tasks(context.threads, std::ssize(relations), [&](Offset r) {
    Offset lists = 0;
    for (Offset row = 0; row < parts[r].size; ++row) lists += parts[r].has_edges(row) ? 1 : 0;
    starts[r + 1] = lists;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  JoinedRelations joined;
  const Output out = allocate(context, parts, starts, joined);
  if (starts.back() == 0) out.indptr[0] = 0;
  run_tasks(context.threads, std::ssize(relations), [&](Offset r) {
    const Part part = parts[r];
    for (Offset row = 0, list = starts[r]; list < starts[r + 1]; ++row) {
      if (part.has_edges(row)) out.write_list(part, row, list++);
    }
    for (Offset at = 0; at < relations[r].edges.num_edges(); ++at) out.write_edge(part, at);
  });
  return joined;
}

JoinedRelations cuda::join_relations(const Context& context,
                                     const std::vector<PlacedRelation>& relations) {
  const std::vector<Part> parts = parts_of(relations);
  const auto lists = context.allocate<Offset>(parts.back().first_row + 1);
  const auto starts = context.allocate<Offset>(std::ssize(parts));
  std::vector<MarkLists> marks;
  std::vector<ReadStart> reads;
  for (const Part& part : parts) {
    reads.push_back({1, lists.begin() + part.first_row, starts.begin() + reads.size()});
    marks.push_back({part, lists.data()});
  }
  fill(context, lists.end() - 1, 0, sizeof(Offset));
  launch_jobs(context, "mark_lists", marks);
  exclusive_sum(context, lists);
  launch_jobs(context, "read_starts", reads);
  InFlight transfer(context);
  const auto host_starts = transfer.download(starts);
  transfer.wait();

  JoinedRelations joined;
  const Output out = allocate(context, parts, host_starts.span(), joined);
  if (joined.destinations.empty()) fill(context, out.indptr, 0, sizeof(Offset));
  std::vector<WritePart> writes;
  for (std::size_t r = 0; r < relations.size(); ++r) {
    const Offset edges = relations[r].edges.num_edges();
    writes.push_back({parts[r], parts[r].size, edges, lists.data(), out});
    writes.back().size = edges > 0 ? std::max(edges, parts[r].size) : 0;
  }
  launch_jobs(context, "join_relations", writes);
  return joined;
}

}  // namespace khop
