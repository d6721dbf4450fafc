// The GPU pipelines, compiled for the host, against the CPU back end.
#include "khop/sample/gpu.h"

#include <thread>

#include "emulated_gpu.h"
#include "khop/features/plan.h"
#include "op_cases.h"

namespace khop::test {
namespace {

class Gpu : public testing::TestWithParam<std::string> {
  void SetUp() override {
    emulated_gpu() = {};
    set_gpu_kernels(GetParam());
  }
  void TearDown() override { set_gpu_kernels("warp"); }

 protected:
  const Context gpu = gpu_context();
};
INSTANTIATE_TEST_SUITE_P(Forms, Gpu, testing::Values("warp", "plain"));

TEST_P(Gpu, SamplesHaveTheSameBitsAsOnTheCpuAndWaitOnceForFiniteFanouts) {
  // Each form takes its own half of the cases.
  for (int seed = GetParam() == "warp" ? 0 : 1; seed < 500 && !HasFailure(); seed += 2) {
    SCOPED_TRACE(seed);
    const SampleCase c = random_case(seed);
    const ResidentGraph graph = pin(gpu, c.graph);
    emulated_gpu().waits = 0;
    const Sample found = PendingSample(gpu, graph, c.options, c.seeds).finish(gpu);
    expect_equal(found, sample(c.graph, c.options, c.seeds));
    bool finite = true;
    for (const auto& fanouts : c.options.fanouts)
      finite &= std::count(fanouts.begin(), fanouts.end(), -1) == 0;
    EXPECT_TRUE(!finite || emulated_gpu().waits == 1);

    const SampledNodes& nodes = found.nodes[c.edges[0].destination_type];
    const auto degrees = [&](const Context& where, const auto& edges, const Seeds& seeds,
                             const SelfLoops& loops) {
      return values_of(
          eligible_degrees(where, edges, 0, c.options, seeds, nodes.ids, nodes.roots, loops));
    };
    EXPECT_EQ(degrees(gpu, graph, c.seeds, {}), degrees({}, c.graph, c.seeds, {}));

    // Leaving the self-loops out of a count is the same as excluding them.
    const SelfLoops loops = loops_by_node({}, c.graph, 0);
    Seeds wider = c.seeds;
    wider.excluded.resize(c.edges.size());
    std::vector<Offset> both;
    std::set_union(loops.positions.begin(), loops.positions.end(), wider.excluded[0].begin(),
                   wider.excluded[0].end(), std::back_inserter(both));
    wider.excluded[0] = Array(both);
    EXPECT_EQ(degrees({}, c.graph, c.seeds, loops), degrees({}, c.graph, wider, {}));
    EXPECT_EQ(degrees(gpu, graph, c.seeds, loops), degrees({}, c.graph, wider, {}));
  }
}

// Nodes 0 to 2 have 5,000, 300 and 70 edges, and the others a few.
SampleCase hub_case(int seed) {
  Random random(seed);
  const Offset nodes = 40;
  const Offset size = 5500;
  std::vector<NodeType> types{{"", nodes}};
  std::vector<Offset> destinations(size);
  for (Offset i = 0; i < size; ++i) {
    destinations[i] = i < 5000 ? 0 : i < 5300 ? 1 : i < 5370 ? 2 : 3 + random.below(nodes - 3);
  }
  EdgeList edges{.sources = random.array(size, nodes), .destinations = Array(destinations)};
  SampleOptions options{{{random.among({-1, 1, 5, 40, 100, 400}), random.among({0, 2})}}};
  options.replace = (seed & 1) != 0;
  options.weighted = (seed & 2) != 0;
  options.timed = (seed & 4) != 0;
  options.latest = options.timed && !options.replace && !options.weighted && random.one_in(2);
  options.labor = !options.replace && !options.latest && seed >= 192;
  if (options.timed) edges.times = random.array(size, 10);
  if (options.timed && !random.one_in(3)) types[0].times = random.array(nodes, 10);
  if (options.weighted) edges.weights = random.array<float>(size, random.among({3, 10000}));
  if (options.timed) options.fanouts[0][1] = 0;  // every edge would lead to a copy of a hub

  Graph graph = Graph::build({}, types, {edges});
  Seeds seeds{{Array(std::vector<Offset>{5, 0, 1, 7, 2})}, static_cast<std::uint64_t>(seed)};
  if (options.timed) seeds.times = Array(std::vector<Time>{5, 8, 9, 3, 11});
  if ((seed & 8) != 0) {
    seeds.excluded = {graph.positions_of({}, 0, random.array(random.among({60, 2500}), size))};
  }
  return {{edges}, graph, options, seeds};
}

TEST(WarpForms, DrawFromHubsWhatTheCpuDraws) {
  const Context gpu = gpu_context();
  for (int seed = 0; seed < 288 && !HasFailure(); seed += seed < 192 ? 1 : 2) {
    SCOPED_TRACE(seed);
    const SampleCase c = hub_case(seed);
    expect_equal(PendingSample(gpu, pin(gpu, c.graph), c.options, c.seeds).finish(gpu),
                 sample(c.graph, c.options, c.seeds));
  }
}

TEST_P(Gpu, AGraphWhoseLockFailsPartWayIsCopiedAndStillSamples) {
  Random random(0);
  const Offset nodes = 140000;
  const Graph graph = Graph::build({}, {{"", nodes}},
                                   {{.sources = random.array(2 * nodes, nodes),
                                     .destinations = random.array(2 * nodes, nodes)}});
  emulated_gpu().lock_limit = graph.relations()[0].indices.bytes();
  const SampleOptions options{{{3, 3}}};
  const Seeds seeds{{random.array(200, nodes)}};
  {
    const ResidentGraph pinned = pin(gpu, graph);
    EXPECT_EQ(emulated_gpu().locked_bytes, emulated_gpu().lock_limit);
    expect_equal(PendingSample(gpu, pinned, options, seeds).finish(gpu),
                 sample(graph, options, seeds));
  }
  EXPECT_EQ(emulated_gpu().locked_bytes, 0);
}

class Locks : public testing::Test {
  void SetUp() override { emulated_gpu() = {}; }

 protected:
  const Context gpu = gpu_context();
};

TEST_F(Locks, AreSharedAndNeverEmpty) {
  const auto memory = zeroed_array<float>(100);
  Matrix whole = register_host(gpu, memory.slice(0, 80));
  Matrix part = register_host(gpu, memory.slice(10, 20));
  EXPECT_THROW(register_host(gpu, memory.slice(70, 90)), CudaError);
  EXPECT_NO_THROW(register_host(gpu, memory.slice(90, 90)));
  whole = {};
  EXPECT_EQ(emulated_gpu().locked_bytes, 320);
  EXPECT_EQ(part.row<float>(0), &memory[10]);
  part = {};
  EXPECT_EQ(emulated_gpu().locked_bytes, 0);
}

TEST_F(Locks, ARangeIsNeverLockedWhileAnotherThreadUnlocksIt) {
  const auto memory = zeroed_array<float>(100);
  emulated_gpu().lock_limit = memory.bytes();
  const auto lock_often = [&] {
    for (int i = 0; i < 100'000; ++i) ASSERT_NO_THROW(register_host(gpu, memory));
  };
  std::thread other(lock_often);
  lock_often();
  other.join();
  EXPECT_EQ(emulated_gpu().locked_bytes, 0);
}

// A table whose cached rows are wrong in `rows`, so that reading the wrong tier shows.
Table tiered(Random& random, const Matrix& rows, Offset rows_per_shard, int shards, bool staged) {
  const CachePlan plan = plan_cache(random.array<double>(rows.rows, 9), rows_per_shard, shards);
  Table table{
      matrix_of(rows.dtype, rows.rows, rows.columns,
                [&](Offset i, Offset j) { return plan.slots[i] < 0 ? element(rows, i, j) : 99; }),
      on_gpu(plan.slots),
      {},
      on_gpu(zeroed_array<Offset>(shards + 1)),
      staged,
      plan.slots};
  if (!staged) table.rows = on_gpu(table.rows);
  for (const auto& ids : plan.rows)
    table.shards.push_back(gather({}, Column{{rows}}, ids).values.rows);
  return table;
}

TEST_P(Gpu, GatherReadsEveryTierAtEveryAlignmentAndCountsHits) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    const DType dtype = kFloatTypes[round % 4];
    const Matrix rows =
        random_matrix(random, dtype, 40, random.among({1, 2, 3, 4, 8, 12, 25, 136}));
    const Table table =
        tiered(random, rows, random.among({0, 1, 7, 40, 80}), 1 + round % 3, random.one_in(2));
    const auto ids = random.array(60, 40);
    const Matrix out =
        gpu.allocate(random.one_in(2) ? dtype : accumulator_of(dtype), 60, rows.columns);
    gather(gpu, table, on_gpu(ids), out);
    ASSERT_EQ(values_of(out), values_of(gather({}, Column{{rows}}, ids).values.rows));
    std::vector<Offset> hits(table.hits.size());
    for (const Offset id : ids)
      ++hits[table.slots[id] < 0 ? table.shards.size() : table.slots[id] % table.shards.size()];
    ASSERT_EQ(values_of(table.hits), hits);
  }
}

TEST_P(Gpu, AStagedGatherSpansSeveralBuffers) {
  Random random(2);
  Matrix rows = zeroed_array<std::uint8_t>(Offset{4} << 20);
  rows.rows = 4;
  rows.columns = rows.stride = 1 << 20;
  for (Offset i = 0; i < 4; ++i) rows.row<std::uint8_t>(i)[77] = i;
  const auto ids = random.array(65, 4);
  const Matrix out = gather(gpu, Column{{.rows = rows, .staged = true}}, on_gpu(ids)).values.rows;
  for (Offset i = 0; i < ids.size(); ++i) EXPECT_EQ(out.row<std::uint8_t>(i)[77], ids[i]);
}

TEST_P(Gpu, SumsDotsAndTransposesEqualTheCpus) {
  Random random(3);
  for (int round = 0; round < 64; ++round) {
    SCOPED_TRACE(round);
    const DType dtype = kFloatTypes[round % 4];
    const DType wide = accumulator_of(dtype);
    const Offset width = round % 16 < 4 && round % 3 != 0 ? 72 : random.among({1, 3, 4, 8, 19});
    const Offset heads = random.among({1, 2});
    const Adjacency edges = random_adjacency(random, round % 3 == 0);
    const Matrix rows = random_matrix(random, dtype, 50, random.one_in(2) ? width : heads * width);
    const SourceRows x{{rows}, random.array(30, 50)};
    const SourceRows gpu_x{tiered(random, rows, 10, 2, false), on_gpu(x.ids)};
    const Aggregation how{random_matrix(random, wide, edges.num_edges(), heads),
                          random_matrix(random, wide, 30, 1)};
    const Matrix y = random_matrix(random, random.one_in(2) ? dtype : wide, 24, heads * width);

    for (const Offset columns : {y.columns, rows.columns == width ? y.columns : width}) {
      expect_same(
          y.dtype, 24, columns, [&](const Matrix& out) { aggregate({}, edges, x, how, out); },
          [&](const Matrix& out) {
            aggregate(gpu, on_gpu(edges), gpu_x,
                      {on_gpu(how.edge_weights), on_gpu(how.source_scale)}, out);
          });
    }
    expect_same(
        wide, edges.num_edges(), heads, [&](const Matrix& out) { edge_dot({}, edges, x, y, out); },
        [&](const Matrix& out) { edge_dot(gpu, on_gpu(edges), gpu_x, on_gpu(y), out); });

    std::array<std::vector<std::array<Offset, 3>>, 2> lists;
    for_each_edge(transpose({}, edges), [&](Offset e, Offset d, Offset s) {
      lists[0].push_back({e, d, s});
    });
    for_each_edge(transpose(gpu, on_gpu(edges)), [&](Offset e, Offset d, Offset s) {
      lists[1].push_back({e, d, s});
    });
    EXPECT_EQ(lists[0], lists[1]);
  }
}

TEST_P(Gpu, AMeanDividesByTheDegree) {
  const Adjacency edges{Array(std::vector<Offset>{0, 0, 1024}), zeroed_array<NodeId>(1024), {}, 1};
  const Matrix out = gpu.allocate(DType::float32, 2, 1);
  aggregate(gpu, on_gpu(edges), {{on_gpu(Array<float>(std::vector{3.0F}))}}, {.mean = true}, out);
  EXPECT_EQ(values_of(out), (std::vector<double>{0, 3}));
}

TEST_P(Gpu, MemoryOnTheWrongDeviceIsRefusedBeforeAnyLaunch) {
  Random random(4);
  const Matrix x = random_matrix(random, DType::float32, 30, 2);
  const Matrix out = gpu.allocate(DType::float32, 24, 2);
  EXPECT_THROW(aggregate(gpu, on_gpu(random_adjacency(random, false)), {{x}}, {}, out), ValueError);
  EXPECT_THROW(gather(gpu, Table{x}, on_gpu(random.array(24, 30)), out), ValueError);
}

}  // namespace
}  // namespace khop::test
