#include "khop/pipeline/pipeline.h"

#include "common.h"
#include "khop/pipeline/gpu.h"

namespace khop::bindings {
namespace {

// Waits without the GIL, and wakes often enough for Ctrl-C.
Batch next_batch(Pipeline& pipeline) {
  while (true) {
    {
      const WithoutGil released;
      if (auto batch = pipeline.next(std::chrono::milliseconds(50))) return *std::move(batch);
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

}  // namespace

void bind_pipeline(nb::module_& m) {
  nb::class_<Schedule>(m, "Schedule")
      .def(nb::init<Offset, bool, bool, std::uint64_t, Offset, int, int>(), "batch_size"_a,
           "shuffle"_a, "drop_last"_a, "random_seed"_a, "epoch"_a, "rank"_a, "world_size"_a)
      .def_rw("own_items", &Schedule::own_items)
      .def_rw("most_items", &Schedule::most_items)
      .def("steps", &Schedule::steps, "items"_a);

  nb::class_<LinkPlan>(m, "LinkPlan")
      .def_ro("pairs", &LinkPlan::pairs)
      .def_ro("targets_of_negatives", &LinkPlan::targets_of_negatives);
  nb::class_<BatchPlan>(m, "BatchPlan")
      .def_ro("seeds", &BatchPlan::seeds, nb::rv_policy::copy)
      .def_ro("input_ids", &BatchPlan::input_ids)
      .def_ro("links", &BatchPlan::links)
      .def_ro("padding", &BatchPlan::padding);

  nb::class_<Epoch>(m, "Epoch").def("plan", &Epoch::plan, "step"_a, ReleaseGil());
  m.def("node_epoch", &node_epoch, "schedule"_a, "seeds"_a, ReleaseGil());

  nb::class_<Fetch>(m, "Fetch")
      .def(nb::init<bool, int, Column>(), "of_edges"_a, "owner"_a, "column"_a);

  nb::class_<Batch>(m, "Batch")
      .def_ro("plan", &Batch::plan)
      .def_ro("sample", &Batch::sample)
      .def_ro("columns", &Batch::columns)
      .def_ro("sample_seconds", &Batch::sample_seconds)
      .def_ro("gather_seconds", &Batch::gather_seconds)
      .def_ro("drawn_on_host", &Batch::drawn_on_host);

  nb::class_<Padding>(m, "Padding")
      .def(nb::init<Offset, std::vector<Offset>, std::vector<Offset>>(), "batch_size"_a, "nodes"_a,
           "edges"_a)
      .def_ro("batch_size", &Padding::batch_size)
      .def_ro("nodes", &Padding::nodes)
      .def_ro("edges", &Padding::edges);
  m.attr("MAX_PADDED_HOPS") = kMaxPaddedHops;

  nb::class_<BatchRecipe>(m, "BatchRecipe")
      .def(nb::init<Graph, SampleOptions, std::shared_ptr<Epoch>, std::vector<Fetch>,
                    std::optional<Padding>>(),
           "graph"_a, "options"_a, "epoch"_a, "fetches"_a, "padding"_a.none())
      .def("draw", &BatchRecipe::draw, "step"_a, ReleaseGil());

  nb::class_<GpuPipeline>(m, "GpuPipeline")
      .def(nb::init<const Context&, BatchRecipe, ResidentGraph, int>(), "context"_a, "recipe"_a,
           "graph"_a, "host_threads"_a)
      .def("start", &GpuPipeline::start, "step"_a, ReleaseGil())
      .def("finish", &GpuPipeline::finish, "context"_a, ReleaseGil());

  nb::class_<Pipeline>(m, "Pipeline")
      .def(nb::init<BatchRecipe, Offset, int>(), "recipe"_a, "first_step"_a, "threads"_a)
      .def("next", &next_batch);
}

}  // namespace khop::bindings
