#include <thread>

#include "cases.h"

namespace khop::test {
namespace {

constexpr Offset kNodes = 200;
constexpr Offset kEdges = 4000;

// Timed edges that are nearly in order, so that some lists grow in place and others are copied.
class History {
 public:
  explicit History(bool weighted) {
    Random random(7);
    sources_ = random.array(kEdges, kNodes);
    destinations_ = random.array(kEdges, kNodes);
    times_ = random.array(kEdges, 20);
    for (Offset i = 0; i < kEdges; ++i) times_[i] += i / 4;
    if (weighted) weights_ = random.array<float>(kEdges, 3);
  }

  Graph built(Offset end) const {
    EdgeList list = edges(0, end);
    list.weights = weights(end);
    return Graph::build({}, {{"", kNodes}}, {list});
  }
  Graph extended(const Graph& graph, Offset start, Offset end) const {
    return graph.append({}, {{"", kNodes}}, {{edges(start, end), {}, weights(end)}});
  }
  Sample drawn(const Graph& graph) const {
    Random random(1);
    const SampleOptions options{.fanouts = {{3, 3}}, .weighted = !weights_.empty(), .timed = true};
    return sample(graph, options, {{random.array(50, kNodes)}, 5, random.array(50, 1000)});
  }

 private:
  EdgeList edges(Offset start, Offset end) const {
    return {0,
            0,
            sources_.slice(start, end),
            destinations_.slice(start, end),
            {},
            times_.slice(start, end)};
  }
  Array<float> weights(Offset end) const { return weights_.slice(0, weights_.empty() ? 0 : end); }

  Array<Offset> sources_;
  Array<Offset> destinations_;
  Array<Time> times_;
  Array<float> weights_;
};

TEST(Append, ThreadsMayReadAndExtendOneGraphAtOnce) {
  for (const bool weighted : {false, true}) {
    const History history(weighted);
    const Graph shared = history.extended(history.built(500), 500, 1000);
    const auto grow = [&](Offset step) {
      Graph graph = shared;
      for (Offset end = 1000 + step; end <= kEdges; end += step) {
        graph = history.extended(graph, end - step, end);
        expect_equal(history.drawn(graph), history.drawn(history.built(end)));
        expect_equal(history.drawn(shared), history.drawn(history.built(1000)));
      }
      EXPECT_FALSE(graph.is_folded());
      const Graph whole = history.built(kEdges);
      const Relation& found = graph.relations()[0];
      EXPECT_EQ(values_of(found.edge_ids), values_of(whole.relations()[0].edge_ids));
      EXPECT_EQ(values_of(found.zeros_before), values_of(whole.relations()[0].zeros_before));
    };
    const std::jthread other(grow, 100);
    grow(60);
  }
}

TEST(Append, EdgesThatLackTheGraphsTimesOrWeightsAreRefused) {
  const Graph graph = History(true).built(10);
  const Array<Offset> zero(std::vector<Offset>{0});
  EXPECT_ANY_THROW(graph.append({}, {{"", kNodes}}, {{{0, 0, zero, zero}}}));
  EXPECT_ANY_THROW(graph.append({}, {{"", kNodes}}, {{{0, 0, zero, zero, {}, zero}}}));
  EXPECT_ANY_THROW(graph.append({}, {{"", kNodes - 1}}, {{}}));
}

}  // namespace
}  // namespace khop::test
