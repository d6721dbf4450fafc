// Samples two hops around node 0 and prints the edges.
#include <khop/sample/sample.h>

#include <iostream>

int main() {
  using Ids = khop::Array<khop::Offset>;
  const khop::EdgeList edges{.sources = Ids({1, 2, 3, 4}), .destinations = Ids({0, 0, 1, 3})};
  const auto graph = khop::Graph::build({.threads = 2}, {{.name = "", .count = 5}}, {edges});

  const khop::SampleOptions options{.fanouts = {{15, 10}}};
  const khop::Seeds seeds{.ids = {Ids(std::vector<khop::Offset>{0})}, .random_seed = 42};
  const khop::Sample sample = khop::sample(graph, options, seeds);

  const Ids& nodes = sample.nodes[0].ids;
  const khop::SampledEdges& drawn = sample.edges[0];
  for (khop::Offset i = 0; i < drawn.ids.size(); ++i) {
    std::cout << nodes[drawn.index[i]] << " -> " << nodes[drawn.index[drawn.ids.size() + i]]
              << '\n';
  }
}
