#pragma once

#include "base/growing.h"
#include "sample/eligible.h"

namespace khop {

// Nodes to expand. `roots` is empty unless the sample is disjoint.
struct Frontier {
  Array<Offset> ids;
  Array<Offset> roots;
  Array<Offset> lists = {};  // each list's place in `indptr`; empty where that is the node's id

  const Offset* list_numbers() const { return lists.empty() ? ids.begin() : lists.begin(); }
  Offset size() const { return ids.size(); }
  Offset root(Offset i) const { return roots.empty() ? 0 : roots[i]; }
  Frontier slice(Offset first, Offset last) const {
    return {ids.slice(first, last), roots.empty() ? roots : roots.slice(first, last),
            lists.empty() ? lists : lists.slice(first, last)};
  }
};

// Edges by destination: destination i has [offsets[i], offsets[i + 1]).
struct Draws {
  Draws() { *offsets.extend(1) = 0; }
  void clear() {
    offsets.truncate(1);
    sources.truncate(0);
    edge_ids.truncate(0);
  }

  Growing<Offset> offsets;
  Growing<NodeId> sources;
  Growing<Offset> edge_ids;
};

// Makes room for more edges, and refuses a hop that cannot fit before any of it is drawn.
void reserve(Offset edges, Draws& draws);

// Appends one destination to `draws` for each node of the frontier.
void draw(const DrawRule& rule, const Frontier& frontier, Draws& draws);

// Writes each node's number of eligible edges that are not among `loops`.
void count_eligible(const DrawRule& rule, const Frontier& frontier, const SelfLoops& loops,
                    Offset* counts);

}  // namespace khop
