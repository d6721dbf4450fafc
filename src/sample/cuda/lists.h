#pragma once

#include "sample/cpu/draw.h"

namespace khop::cuda {

// As `draw` of cpu/draw.h, into empty `draws`, with the GPU reading the lists. The rule's relation
// is the GPU's; its times and excluded edges are replaced by these. It waits for the result.
void draw_to_host(const Context& context, DrawRule rule, const Array<Time>& times,
                  const Array<Offset>& excluded, const Frontier& frontier, Draws& draws);

}  // namespace khop::cuda
