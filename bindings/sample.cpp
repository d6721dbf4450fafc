#include "khop/sample/sample.h"

#include <map>

#include "common.h"
#include "khop/base/error.h"
#include "khop/sample/given.h"

namespace khop::bindings {
namespace {

// Python gives the flags that are set by name.
const std::map<std::string, bool SampleOptions::*> kFlags = {
    {"replace", &SampleOptions::replace},     {"weighted", &SampleOptions::weighted},
    {"disjoint", &SampleOptions::disjoint},   {"induced", &SampleOptions::induced},
    {"resample", &SampleOptions::resample},   {"timed", &SampleOptions::timed},
    {"inclusive", &SampleOptions::inclusive}, {"latest", &SampleOptions::latest},
    {"labor", &SampleOptions::labor},         {"subgraph", &SampleOptions::subgraph},
};

void make_options(SampleOptions* self, std::vector<std::vector<Offset>> fanouts,
                  const std::vector<std::string>& flags, std::optional<Time> window) {
  SampleOptions options{.fanouts = std::move(fanouts), .window = window};
  for (const std::string& name : flags) {
    require(kFlags.contains(name), "the sampler has no flag ", name);
    options.*kFlags.at(name) = true;
  }
  new (self) SampleOptions(std::move(options));
}

std::vector<std::string> flags_of(const SampleOptions& options) {
  std::vector<std::string> names;
  for (const auto& [name, flag] : kFlags) {
    if (options.*flag) names.push_back(name);
  }
  return names;
}

}  // namespace

void bind_sample(nb::module_& m) {
  nb::class_<SampleOptions>(m, "SampleOptions")
      .def("__init__", &make_options, "fanouts"_a, "flags"_a, "window"_a.none())
      .def_ro("fanouts", &SampleOptions::fanouts)
      .def_prop_ro("flags", &flags_of)
      .def_ro("window", &SampleOptions::window)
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

  nb::class_<GivenEdges>(m, "GivenEdges")
      .def(nb::init<Array<Offset>, Array<Offset>, std::optional<Array<Offset>>>(), "sources"_a,
           "destinations"_a, "ids"_a.none());
  m.def("sample_of_edges", &sample_of_edges, "context"_a, "graph"_a, "options"_a, "seeds"_a,
        "hops"_a, ReleaseGil());

  m.def("check_options", &check_options, "graph"_a, "options"_a);
  m.def("sample", &sample, "graph"_a, "options"_a, "seeds"_a, ReleaseGil());
  m.def("eligible_degrees", &eligible_degrees, "context"_a, "graph"_a, "relation"_a, "options"_a,
        "seeds"_a, "ids"_a, "roots"_a, "loops"_a, ReleaseGil());
}

}  // namespace khop::bindings
