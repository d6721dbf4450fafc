// What the operators that multiply share. They take a block of rows at a time, which stays in
// cache.
#pragma once

#include "base/cpu/kernels.h"
#include "base/parallel.h"
#include "khop/base/error.h"

namespace khop::cpu {

inline constexpr Offset kBlockRows = 96;

inline void check_floats(const char* what, const Matrix& matrix, Offset rows, Offset columns) {
  require(matrix.rows == rows && matrix.columns == columns, what, " has shape [", matrix.rows, ", ",
          matrix.columns, "] instead of [", rows, ", ", columns, "]");
  require(matrix.empty() || (matrix.dtype == DType::float32 && !matrix.device.is_cuda()), what,
          " must be float32 on the CPU");
}

inline void check_if_given(const char* what, const Matrix& matrix, Offset rows, Offset columns) {
  if (matrix.columns > 0) check_floats(what, matrix, rows, columns);
}

inline Offset step_of(const Matrix& matrix) { return matrix.stride / size_of(DType::float32); }

inline float* row_if_given(const Matrix& matrix, Offset row) {
  return matrix.empty() ? nullptr : matrix.row<float>(row);
}

// Copies `from`, with zeros where `gate` is given and not positive.
inline void copy_gated(const float* from, const float* gate, Offset count, float* to) {
  if (gate == nullptr) {
    std::copy_n(from, count, to);
    return;
  }
  for (Offset c = 0; c < count; ++c) {
    const float value = from[c];
    to[c] = gate[c] <= 0 ? 0 : value;
  }
}

// The right-hand side of a product, cut into the strips of columns that the kernel reads.
class Panels {
 public:
  Panels(Offset depth, Offset columns)
      : kernel_(kernels()),
        depth_(depth),
        columns_(columns),
        values_(pooled_array<float>(ceil_div(columns, width()) * width() * depth)) {
    std::fill(values_.begin(), values_.end(), 0.0F);
  }

  Offset depth() const { return depth_; }

  void set_row(Offset k, const float* row, const float* gate = nullptr) const {
    for (Offset c = 0; c < columns_; c += width()) {
      copy_gated(row + c, gate != nullptr ? gate + c : nullptr, std::min(width(), columns_ - c),
                 &values_[c * depth_ + k * width()]);
    }
  }

  void set_column(Offset c, const float* column) const {
    float* to = values_.begin() + c / width() * width() * depth_ + c % width();
    for (Offset k = 0; k < depth_; ++k) to[k * width()] = column[k];
  }

  // `product` lacks only its panel and its number of columns.
  void multiply(PanelProduct product) const {
    for (Offset c = 0; c < columns_; c += width()) {
      PanelProduct strip = product;
      strip.panel = values_.begin() + c * depth_;
      strip.columns = std::min(width(), columns_ - c);
      strip.out += c;
      if (strip.bias != nullptr) strip.bias += c;
      kernel_.multiply_panel(strip);
    }
  }

 private:
  Offset width() const { return kernel_.panel_width; }

  const Kernels& kernel_;
  Offset depth_;
  Offset columns_;
  Array<float> values_;
};

// A sum over many rows, made from one partial sum for each run of `grain` rows. The runs do not
// depend on the thread count, so neither does the result.
class PartialSums {
 public:
  PartialSums(Offset rows, Offset size)
      : size_(size),
        grain_(std::max(20 * kBlockRows,
                        ceil_div(rows, std::clamp<Offset>(kMostFloats / (size + 1), 1, 64)))),
        parts_(ceil_div(rows, grain_)),
        values_(pooled_array<float>(parts_ * size)) {}

  Offset grain() const { return grain_; }

  // The zeroed sums of the run that starts at this row.
  float* begin_at(Offset row) const {
    return std::fill_n(values_.begin() + row / grain_ * size_, size_, 0.0F) - size_;
  }

  // Fills `out` with the totals from `first` on.
  void total_into(const Context& context, Offset first, const Matrix& out) const {
    if (out.empty()) return;
    parallel_for(context, out.rows, 64, [&](Offset start, Offset last) {
      for (Offset row = start; row < last; ++row) {
        float* sums = out.row<float>(row);
        std::fill_n(sums, out.columns, 0.0F);
        for (Offset part = 0; part < parts_; ++part) {
          const float* partial = &values_[part * size_ + first + row * out.columns];
          for (Offset c = 0; c < out.columns; ++c) sums[c] += partial[c];
        }
      }
    });
  }

 private:
  static constexpr Offset kMostFloats = Offset{8} << 20;

  Offset size_;
  Offset grain_;
  Offset parts_;
  Array<float> values_;
};

}  // namespace khop::cpu
