// Whole batches from the GPU's pipeline, compiled for the host, against the CPU's.
#include <thread>

#include "khop/pipeline/gpu.h"
#include "op_cases.h"

namespace khop::test {
namespace {

class GpuBatches : public testing::Test {
 protected:
  GpuBatches() { on_device.fetches[0].column.values.rows = on_gpu(rows); }

  // Returns whether a host thread drew it.
  bool expect_the_cpus(GpuPipeline& pipeline, Offset step) const {
    pipeline.start(step);
    const Batch found = pipeline.finish(gpu);
    const Batch expected = on_host.make({}, step);
    expect_equal(found.sample, expected.sample);
    EXPECT_EQ(found.plan.input_ids[0].device(), gpu.device);
    EXPECT_EQ(values_of(found.plan.input_ids[0]), values_of(expected.plan.input_ids[0]));
    EXPECT_EQ(values_of(found.columns[0].values.rows), values_of(expected.columns[0].values.rows));
    return found.drawn_on_host;
  }

  static constexpr Offset kNodes = 500;
  Random random{0};
  const Context gpu = gpu_context();
  const Graph graph = Graph::build(
      {}, {{"", kNodes}},
      {{.sources = random.array(3000, kNodes), .destinations = random.array(3000, kNodes)}});
  const Matrix rows = random_matrix(random, DType::float32, kNodes, 3);
  BatchRecipe on_host{graph,
                      {{{4, 3}}},
                      node_epoch({.batch_size = 7}, {{random.array(7 * 400 + 3, kNodes)}}),
                      {{.column = {{rows}}}}};
  BatchRecipe on_device = on_host;
};

TEST_F(GpuBatches, ShareOneScratchAllocation) {
  Offset allocations = 0;
  Context counting = gpu;
  counting.allocator = [&](Offset bytes) {
    ++allocations;
    return gpu.allocator(bytes);
  };
  GpuPipeline pipeline(counting, on_device, pin(gpu, graph));
  for (Offset step = 0; step < 2; ++step) expect_the_cpus(pipeline, step);
  allocations = 0;
  for (const Offset step : {2, 3, 400}) expect_the_cpus(pipeline, step);
  EXPECT_EQ(allocations, 0);
}

TEST_F(GpuBatches, AreTheSameWhoeverDrawsThem) {
  for (const bool padded : {false, true}) {
    if (padded) on_host.padding = on_device.padding = Padding{7, {10, 30}, {10, 30}};
    GpuPipeline pipeline(gpu, on_device, pin(gpu, graph), 2);
    int by_host = 0;
    for (Offset step = 0; step < 400 && (by_host < 5 || step < 12); ++step) {
      by_host += expect_the_cpus(pipeline, step) ? 1 : 0;
      std::this_thread::sleep_for(std::chrono::milliseconds(step));
    }
    EXPECT_GE(by_host, 5);
  }
}

TEST_F(GpuBatches, StepsMustAlternate) {
  GpuPipeline pipeline(gpu, on_device, pin(gpu, graph));
  EXPECT_THROW(pipeline.finish(gpu), ValueError);
  EXPECT_THROW(pipeline.start(401), IndexError);
  pipeline.start(0);
  EXPECT_THROW(pipeline.start(1), ValueError);
}

TEST(Padding, KeepsEveryEdgeAndJoinsOnlyItsOwnRows) {
  // 1>0 and 2>0, and then 3>1.
  const Graph graph = Graph::build({}, {{"", 4}},
                                   {{.sources = Array(std::vector<Offset>{1, 2, 3}),
                                     .destinations = Array(std::vector<Offset>{0, 0, 1})}});
  const Sample drawn = sample(graph, {{{-1, -1}}}, {{Array(std::vector<Offset>{0})}});
  const Sample padded = Padding{2, {0, 0}, {0, 0}}.apply({}, drawn);
  const SampledEdges& edges = padded.edges[0];
  ASSERT_EQ(padded.nodes[0].per_hop, (std::vector<Offset>{3, 17, 17}));
  ASSERT_EQ(edges.per_hop, (std::vector<Offset>{17, 17}));
  std::vector<Offset> nodes(37, 0);
  nodes[3] = 1;
  nodes[4] = 2;
  nodes[20] = 3;
  EXPECT_EQ(values_of(padded.nodes[0].ids), nodes);

  std::vector<std::array<Offset, 3>> true_edges;
  const auto is_true = [&](Offset row) { return row == 0 || nodes[row] != 0; };
  EXPECT_EQ(edges.offsets[20], 34);
  for (Offset row = 0; row < 20; ++row) {
    for (Offset at = edges.offsets[row]; at < edges.offsets[row + 1]; ++at) {
      EXPECT_EQ(edges.index[34 + at], row);
      EXPECT_EQ(is_true(edges.index[at]), is_true(row));
      if (is_true(row)) true_edges.push_back({edges.index[at], row, edges.ids[at]});
    }
  }
  EXPECT_EQ(true_edges, (std::vector<std::array<Offset, 3>>{{3, 0, 0}, {4, 0, 1}, {20, 3, 2}}));
}

}  // namespace
}  // namespace khop::test
