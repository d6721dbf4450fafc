#include "khop/base/array.h"

#include "khop/base/error.h"

namespace khop {

IdView::IdView(const Matrix& column)
    : data_(column.empty() ? nullptr : column.data),
      size_(column.rows),
      stride_(column.stride),
      wide_(column.dtype == DType::int64) {
  if (size_ > 0 && (column.columns != 1 || (!wide_ && column.dtype != DType::int32))) {
    fail<TypeError>("ids must be one column of 32- or 64-bit integers");
  }
}

}  // namespace khop
