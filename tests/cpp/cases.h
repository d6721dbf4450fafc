// Random inputs that several test files share.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "khop/sample/sample.h"

namespace khop::test {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  Offset below(Offset bound) { return static_cast<Offset>(engine_() % bound); }
  bool one_in(Offset n) { return below(n) == 0; }
  Offset among(std::initializer_list<Offset> values) {
    return values.begin()[below(std::ssize(values))];
  }
  template <class T = Offset>
  Array<T> array(Offset size, Offset bound) {
    std::vector<T> values(size);
    for (T& value : values) value = static_cast<T>(below(bound));
    return Array<T>(std::move(values));
  }

 private:
  std::mt19937_64 engine_;
};

template <class T>
std::vector<T> values_of(const Array<T>& array) {
  return {array.begin(), array.end()};
}

struct SampleCase {
  std::vector<EdgeList> edges;
  Graph graph;
  SampleOptions options;
  Seeds seeds;
};

// Any combination of options, on a small plain or typed graph.
SampleCase random_case(std::uint64_t seed);

void expect_equal(const Sample& found, const Sample& expected);

}  // namespace khop::test
