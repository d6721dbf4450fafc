// Checks of owners that come from outside: from a user, or from a folder.
#pragma once

#include "khop/partition/assign.h"

namespace khop {

// One node type's owners. Throws a ValueError that begins with `argument` unless each is a part.
Array<std::int32_t> checked_owners(const Context& context, const std::string& argument,
                                   const Array<Offset>& given, int parts);

// What one part says of the nodes.
struct Holdings {
  int part = 0;
  Owners owners = {};
  std::vector<Array<NodeId>> rows = {};  // [node type], as in HeldRows
};

// Throws a ValueError unless the part has a row for each of its own nodes, the lists of no others,
// and the owners `agreed` among all `parts`. A wrong entry would give a node another's features, or
// no neighbours. Returns the number of rows that it holds of each node type.
std::vector<Offset> check_holdings(const Context& context, const Graph& graph, const Holdings& held,
                                   int parts, const Owners& agreed);

}  // namespace khop
