// The steps of sampling on a GPU. The host knows only a bound on each size, which it launches and
// allocates by; the sizes themselves stay on the GPU, and are passed as pointers.
#pragma once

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
};

// One relation's draws in one hop, for the destination rows [*first_row, *last_row).
struct HopDraws {
  DrawRule rule;
  const Offset* first_row = nullptr;
  const Offset* last_row = nullptr;
  Offset row_bound = 0;
  Offset edge_bound = 0;
  Offset* num_edges = nullptr;
  Array<Offset> offsets = {};  // row_bound + 1
  Array<Candidates> lists = {};
  Array<Offset> eligible = {};
  Array<Offset> positions = {};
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

// Moves the nodes to arrays and a table with room for `bound` of them.
void reserve(const Context& context, NodeList& nodes, Offset bound, bool disjoint);

// Fills in the lists and offsets.
void count_draws(const Context& context, const NodeList& destinations, HopDraws& draws);

// Picks the edges and appends their new sources, whose new number it writes to `new_size`.
void draw_edges(const Context& context, const NodeList& destinations, NodeList& sources,
                HopDraws& draws, Offset* new_size);

// `out` and `offsets` point at the hop's part of the result, which has `edges_before` edges before
// it.
void write_draws(const Context& context, const HopDraws& draws, Offset rows, Offset edges,
                 Offset edges_before, EdgeOutput out, Offset* offsets);

// Counts the edges and writes their number to `total`.
InducedEdges count_induced(const Context& context, const DrawRule& rule,
                           const NodeList& destinations, const NodeList& sources,
                           const std::vector<HopDraws>& hops, Offset* total);
void write_induced(const Context& context, const InducedEdges& induced,
                   const NodeList& destinations, const NodeList& sources, EdgeOutput out);

}  // namespace khop::cuda
