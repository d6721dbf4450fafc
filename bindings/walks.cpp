#include "khop/sample/walks.h"

#include "common.h"

namespace khop::bindings {
namespace {

template <class AnyGraph>
void bind_random_walks(nb::module_& m) {
  m.def(
      "random_walks",
      nb::overload_cast<const Context&, const AnyGraph&, const WalkOptions&, const Array<Offset>&>(
          &random_walks),
      "context"_a, "graph"_a, "options"_a, "starts"_a, ReleaseGil());
}

}  // namespace

void bind_walks(nb::module_& m) {
  nb::class_<WalkOptions>(m, "WalkOptions")
      .def(nb::init<Offset, std::vector<int>>(), "length"_a, "metapath"_a)
      .def_ro("length", &WalkOptions::length)
      .def_ro("metapath", &WalkOptions::metapath)
      .def_rw("p", &WalkOptions::p)
      .def_rw("q", &WalkOptions::q)
      .def_rw("restart", &WalkOptions::restart)
      .def_rw("stops", &WalkOptions::stops)
      .def_rw("weighted", &WalkOptions::weighted)
      .def_rw("with_edge_ids", &WalkOptions::with_edge_ids)
      .def_rw("random_seed", &WalkOptions::random_seed)
      .def_rw("excluded", &WalkOptions::excluded);
  nb::class_<Walks>(m, "Walks").def_ro("nodes", &Walks::nodes).def_ro("edge_ids", &Walks::edge_ids);
  bind_random_walks<Graph>(m);
  bind_random_walks<ResidentGraph>(m);

  nb::class_<VisitOptions>(m, "VisitOptions")
      .def(nb::init<Offset, Offset, Offset, Offset, bool>(), "length"_a, "walks"_a, "period"_a,
           "most"_a, "of_start"_a);
  nb::class_<Visits>(m, "Visits").def_ro("pairs", &Visits::pairs).def_ro("counts", &Visits::counts);
  m.def("most_visited", &most_visited, "context"_a, "walks"_a, "options"_a, ReleaseGil());
}

}  // namespace khop::bindings
