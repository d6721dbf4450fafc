#include "khop/pipeline/links.h"

#include "common.h"
#include "khop/pipeline/split.h"

namespace khop::bindings {

void bind_links(nb::module_& m) {
  nb::class_<HiddenEdges>(m, "HiddenEdges")
      .def(nb::init<int, Array<Offset>>(), "relation"_a, "ids"_a)
      .def_ro("relation", &HiddenEdges::relation)
      .def_ro("ids", &HiddenEdges::ids);

  nb::class_<LinkTargets>(m, "LinkTargets")
      .def(nb::init<int, int, Array<Offset>, Array<Offset>>(), "source_type"_a,
           "destination_type"_a, "sources"_a, "destinations"_a)
      .def_ro("source_type", &LinkTargets::source_type)
      .def_ro("destination_type", &LinkTargets::destination_type)
      .def_ro("sources", &LinkTargets::sources)
      .def_ro("destinations", &LinkTargets::destinations)
      .def_rw("times", &LinkTargets::times)
      .def_rw("avoided_relation", &LinkTargets::avoided_relation)
      .def_rw("hidden_in", &LinkTargets::hidden_in)
      .def_rw("hidden_reversed_in", &LinkTargets::hidden_reversed_in)
      .def_rw("reverses_anywhere", &LinkTargets::reverses_anywhere)
      .def_rw("hidden_edges", &LinkTargets::hidden_edges)
      .def_rw("source_weights", &LinkTargets::source_weights)
      .def_rw("destination_weights", &LinkTargets::destination_weights);

  nb::class_<LinkOptions>(m, "LinkOptions")
      .def(nb::init<double, bool, bool, bool>(), "negatives"_a, "draw_sources"_a = false,
           "fixed"_a = false, "disjoint"_a = false)
      .def_ro("negatives", &LinkOptions::negatives)
      .def_ro("draw_sources", &LinkOptions::draw_sources)
      .def_ro("fixed", &LinkOptions::fixed)
      .def_ro("disjoint", &LinkOptions::disjoint)
      .def_rw("exposed", &LinkOptions::exposed);

  nb::class_<LinkTask>(m, "LinkTask")
      .def(nb::init<Graph, const std::vector<LinkTargets>&, LinkOptions,
                    std::vector<Array<Offset>>>(),
           "graph"_a, "inputs"_a, "options"_a, "excluded"_a)
      .def(
          "epoch",
          [](const LinkTask& self, const Schedule& schedule) { return self.epoch(schedule); },
          "schedule"_a, ReleaseGil());

  nb::class_<LinkSplit>(m, "LinkSplit")
      .def(nb::init<std::vector<int>, double, double>(), "relations"_a, "validation"_a, "test"_a);
  m.def("split_by_pair", &split_by_pair, "context"_a, "graph"_a, "split"_a, "random_seed"_a,
        ReleaseGil());
  m.def("split_by_time", &split_by_time, "context"_a, "graph"_a, "split"_a, ReleaseGil());
  m.def("ids_in_parts", &ids_in_parts, "parts"_a, "first"_a, "last"_a, ReleaseGil());

  m.def("pair_fingerprint", &pair_fingerprint, "context"_a, "graph"_a, "relation"_a, "reversed"_a,
        ReleaseGil());
}

}  // namespace khop::bindings
