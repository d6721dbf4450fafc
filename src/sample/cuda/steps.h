// The steps of sampling on a GPU. The host knows only a bound on each size, which it launches and
// allocates by; the sizes themselves stay on the GPU, and are passed as pointers.
#pragma once

#include "base/cuda/scan.h"
#include "graph/moved.h"
#include "sample/cuda/key_table.h"
#include "sample/eligible.h"

namespace khop::cuda {

// The sampled nodes of one type.
struct NodeList {
  Array<Offset> ids;
  Array<Offset> roots;  // empty unless disjoint
  KeyTable rows;        // from node_key to row
  Offset* size = nullptr;
  Offset bound = 0;
  Offset capacity = -1;  // negative while there is no table
};

// One relation's draws in one hop, for the destination rows [*first_row, *last_row).
struct HopDraws {
  DrawRule rule;
  DrawRule moved_rule;  // for the lists that `map` says have moved
  ListMap map;
  const Offset* first_row = nullptr;
  const Offset* last_row = nullptr;
  Offset row_bound = 0;
  Offset edge_bound = 0;
  Offset* num_edges = nullptr;
  Offset* finished = nullptr;  // for `scan_counts`
  Prefix offsets = {};         // row_bound + 1
  Array<Candidates> lists = {};
  Array<Offset> eligible = {};
  Array<Offset> positions = {};     // in a moved list, their complements
  Array<NodeId> sources = {};       // rows
  Array<NodeId> destinations = {};  // rows
};

// The edges that an induced sample adds to one relation.
struct InducedEdges {
  DrawRule rule;
  KeyTable drawn = {};
  Array<Offset> offsets = {};  // for each destination row
};

// Where a relation's result goes.
struct EdgeOutput {
  Offset* sources;
  Offset* destinations;
  Offset* ids;
};

// Writes one hop of one relation to the result. `out` and `offsets` point at the hop's part of it,
// which has `edges_before` edges before it.
struct DrawsOutput {
  Offset size;
  Offset num_offsets;
  Offset edges;
  Offset edges_before;
  PrefixView hop_offsets;
  const Offset* positions;
  const NodeId* sources;
  const NodeId* destinations;
  const Offset* edge_ids;
  const Offset* moved_edge_ids;
  EdgeOutput out;
  Offset* offsets;

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    if (i < num_offsets) offsets[i] = edges_before + hop_offsets[i];
    if (i >= edges) return;
    out.sources[i] = sources[i];
    out.destinations[i] = destinations[i];
    const Offset at = positions[i];
    out.ids[i] = at < 0 ? moved_edge_ids[~at] : edge_ids != nullptr ? edge_ids[at] : at;
  }
};

// Gives the nodes arrays and a table with room for `capacity` of them, unless they have that.
void reserve(const Context& context, NodeList& nodes, Offset capacity, bool disjoint);

// Fills in the lists and offsets.
void count_draws(const Context& context, const NodeList& destinations, HopDraws& draws);

// Writes the number of counted edges to `draws.num_edges`, ahead of `draw_edges`.
void read_total(const Context& context, const HopDraws& draws);

// Picks the edges and appends their new sources, whose new number it writes to `new_size`.
void draw_edges(const Context& context, const NodeList& destinations, NodeList& sources,
                HopDraws& draws, Offset* new_size);

// Counts the edges and writes their number to `total`.
InducedEdges count_induced(const Context& context, const DrawRule& rule,
                           const NodeList& destinations, const NodeList& sources,
                           const std::vector<HopDraws>& hops, Offset* total);
void write_induced(const Context& context, const InducedEdges& induced,
                   const NodeList& destinations, const NodeList& sources, EdgeOutput out);

}  // namespace khop::cuda
