#include "khop/queue/queue.h"

#include "common.h"

namespace khop::bindings {

void bind_queue(nb::module_& m) {
  using Timeout = SampleQueue::Timeout;
  const nb::exception<BrokenQueue> broken(m, "BrokenQueue", PyExc_RuntimeError);

  nb::class_<NamedTensor>(m, "NamedTensor")
      .def(nb::init<std::string, std::string, std::vector<Offset>, Array<std::uint8_t>>(), "name"_a,
           "dtype"_a, "shape"_a, "payload"_a)
      .def_ro("name", &NamedTensor::name)
      .def_ro("dtype", &NamedTensor::dtype)
      .def_ro("shape", &NamedTensor::shape)
      .def_ro("payload", &NamedTensor::bytes);

  nb::class_<QueueUsage>(m, "QueueUsage")
      .def_ro("queued_records", &QueueUsage::queued_records)
      .def_ro("held_records", &QueueUsage::held_records)
      .def_ro("held_bytes", &QueueUsage::held_bytes)
      .def_ro("deadlocked", &QueueUsage::deadlocked);

  nb::class_<SampleQueue>(m, "SampleQueue")
      .def_static("create", &SampleQueue::create, "capacity"_a, ReleaseGil())
      .def_static("attach", &SampleQueue::attach, "descriptor"_a)
      .def_prop_ro("descriptor", &SampleQueue::descriptor)
      .def_prop_ro("capacity", &SampleQueue::capacity)
      .def(
          "put",
          [](SampleQueue& queue, const Record& record, Offset milliseconds) {
            return queue.put(record, Timeout(milliseconds));
          },
          "record"_a, "milliseconds"_a, ReleaseGil())
      .def(
          "get",
          [](SampleQueue& queue, Offset milliseconds) { return queue.get(Timeout(milliseconds)); },
          "milliseconds"_a, ReleaseGil())
      .def("usage", &SampleQueue::usage, ReleaseGil())
      .def("join", &SampleQueue::join, ReleaseGil())
      .def("leave", &SampleQueue::leave)
      .def("abandon", &SampleQueue::abandon, ReleaseGil())
      .def("pin", &SampleQueue::pin, "context"_a, ReleaseGil());
}

}  // namespace khop::bindings
