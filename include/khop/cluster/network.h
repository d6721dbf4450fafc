// Questions to data that is spread over ranks. The engine makes and reads the messages; the caller
// supplies one collective that moves bytes.
#pragma once

#include <functional>
#include <string>

#include "khop/features/gather.h"

namespace khop {

// Runs of bytes, one for each rank, in order.
struct Parcels {
  Array<std::uint8_t> bytes;
  std::vector<Offset> sizes;
};

// The data lies at sites. Everything that takes a Network is a collective: all ranks must make the
// same calls in the same order, though each may ask about other nodes, or about none.
struct Network {
  int rank = 0;
  int ranks = 1;
  std::vector<int> servers;  // [site]: the rank that answers this rank's questions to it
  // Sends each rank its parcel and returns theirs. The text says what is being waited for.
  std::function<Parcels(const Parcels&, const std::string&)> exchange;
};

// The rows of one node type that a site holds: its own nodes', and perhaps copies of others'.
struct SiteRows {
  int site = 0;
  Array<NodeId> rows;  // [node]: its row in the columns, or negative
  std::vector<Column> columns;
};

// Each column's rows for `ids`, in one round. `local` has the sites that this rank serves, one at
// least; what they hold does not travel.
std::vector<Column> gather(const Network& network, const Array<NodeId>& owners,
                           const std::vector<SiteRows>& local, const Array<Offset>& ids);

}  // namespace khop
