// Draws from a relation of which some lists have moved: from each side, and then in order again.
#pragma once

#include "graph/moved.h"
#include "sample/cpu/draw.h"

namespace khop {

struct SidedRule {
  DrawRule base;
  DrawRule moved;
  ListMap map;
};

// As the functions of draw.h.
void draw(const SidedRule& rule, const Frontier& frontier, Draws& draws);
void count_eligible(const SidedRule& rule, const Frontier& frontier, const SelfLoops& loops,
                    Offset* counts);

}  // namespace khop
