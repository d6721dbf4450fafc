#include "khop/sample/sample.h"

#include "common.h"

namespace khop::bindings {

void bind_sample(nb::module_& m) {
  nb::class_<SampleOptions>(m, "SampleOptions")
      .def(nb::init<std::vector<std::vector<Offset>>, bool, bool, bool, bool, bool, bool, bool,
                    bool, std::optional<Time>>(),
           nb::kw_only(), "fanouts"_a, "replace"_a, "weighted"_a, "disjoint"_a, "induced"_a,
           "resample"_a, "timed"_a, "inclusive"_a, "latest"_a, "window"_a.none())
      .def_ro("resample", &SampleOptions::resample)
      .def_ro("timed", &SampleOptions::timed)
      .def_prop_ro("hops", &SampleOptions::hops)
      .def_prop_ro("has_roots", &SampleOptions::has_roots);

  nb::class_<Seeds>(m, "Seeds")
      .def(nb::init<std::vector<Array<Offset>>>(), "ids"_a)
      .def_ro("ids", &Seeds::ids)
      .def_rw("random_seed", &Seeds::random_seed)
      .def_rw("times", &Seeds::times)
      .def_rw("excluded", &Seeds::excluded);

  nb::class_<SampledNodes>(m, "SampledNodes")
      .def_ro("ids", &SampledNodes::ids)
      .def_ro("roots", &SampledNodes::roots)
      .def_ro("per_hop", &SampledNodes::per_hop);
  nb::class_<SampledEdges>(m, "SampledEdges")
      .def_ro("index", &SampledEdges::index)
      .def_ro("ids", &SampledEdges::ids)
      .def_ro("offsets", &SampledEdges::offsets)
      .def_ro("per_hop", &SampledEdges::per_hop);
  nb::class_<Sample>(m, "Sample").def_ro("nodes", &Sample::nodes).def_ro("edges", &Sample::edges);

  m.def("check_options", &check_options, "graph"_a, "options"_a);
  m.def("sample", &sample, "graph"_a, "options"_a, "seeds"_a, ReleaseGil());
  m.def("eligible_degrees", &eligible_degrees, "context"_a, "graph"_a, "relation"_a, "options"_a,
        "seeds"_a, "ids"_a, "roots"_a, ReleaseGil());
}

}  // namespace khop::bindings
