#include "khop/graph/select.h"

#include "cases.h"
#include "khop/base/error.h"

namespace khop::test {
namespace {

using Ids = std::vector<Offset>;

template <class T, class Values>
Array<T> taken(const Values& values, const Ids& ids) {
  std::vector<T> chosen;
  chosen.reserve(ids.size());
  for (const Offset id : ids) chosen.push_back(values[id]);
  return Array<T>(std::move(chosen));
}

TEST(Select, ASubsetIsWhatBuildingItsEdgesAloneGives) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const SampleCase made = random_case(seed);
    Random random(seed);
    for (int r = 0; r < std::ssize(made.edges); ++r) {
      const EdgeList& all = made.edges[r];
      Ids ids;
      for (Offset id = 0; id < all.sources.rows; ++id) {
        if (random.one_in(2)) ids.push_back(id);
      }
      const auto sources = taken<Offset>(IdView(all.sources), ids);
      const auto destinations = taken<Offset>(IdView(all.destinations), ids);
      EdgeList some{all.source_type, all.destination_type, sources, destinations};
      if (!all.times.empty()) some.times = taken<Time>(all.times, ids);
      if (!all.weights.empty()) some.weights = select_weights({}, all.weights, Array(ids));

      const Relation expected = Graph::build({}, made.graph.types(), {some}).relations()[0];
      const Relation found = select_edges({.threads = 2}, made.graph, r, Array(ids), some.weights);
      EXPECT_EQ(values_of(found.indices), values_of(expected.indices));
      for (const auto array : {&Relation::indptr, &Relation::edge_ids, &Relation::times,
                               &Relation::cumulative_weights, &Relation::zeros_before}) {
        EXPECT_EQ(values_of(found.*array), values_of(expected.*array));
      }

      const ListedEdges listed = list_edges({}, made.graph, r, Array(ids));
      const Offset size = sources.size();
      EXPECT_EQ(values_of(listed.pairs.slice(0, size)), values_of(sources));
      EXPECT_EQ(values_of(listed.pairs.slice(size, 2 * size)), values_of(destinations));
      EXPECT_EQ(values_of(listed.times), values_of(some.times));
    }
  }
}

Graph looped() {
  return Graph::build({}, {{"", 3}},
                      {{.sources = Array(Ids{1, 0, 2}), .destinations = Array(Ids{1, 2, 0})}});
}

TEST(Select, LoopsAreAppendedAndLeftOutInOrderOfId) {
  EXPECT_EQ(values_of(pairs_with_loops({}, looped(), 0)),
            (Ids{1, 0, 2, 0, 1, 2, 1, 2, 0, 0, 1, 2}));
  EXPECT_EQ(values_of(ids_without_loops({}, looped(), 0)), (Ids{1, 2}));
}

TEST(Select, IdsMustAscendWithinTheRelation) {
  for (const Ids& ids : {Ids{-1}, Ids{3}, Ids{1, 1}, Ids{2, 0}}) {
    EXPECT_THROW(select_edges({}, looped(), 0, Array(ids)), IndexError);
  }
  const Array<float> weights(std::vector<float>{1});
  EXPECT_THROW(select_edges({}, looped(), 0, Array(Ids{0}), weights), ValueError);
}

}  // namespace
}  // namespace khop::test
