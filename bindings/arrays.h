// A relation crosses to Python as a dict of its arrays, under the names that datasets store.
#pragma once

#include "common.h"
#include "khop/graph/graph.h"

namespace khop::bindings {

using Arrays = nb::typed<nb::dict, nb::str, Matrix>;

// Every array, the empty ones too, and "weights" if they are given.
Arrays arrays_of(const Relation& relation, const std::optional<Matrix>& weights = {});

}  // namespace khop::bindings
