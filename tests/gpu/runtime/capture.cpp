// Stream capture. A graph is the captured work in the order of its capture, which is one of the
// orders that its dependencies allow.
#include <pthread.h>

#include <algorithm>
#include <utility>

#include "state.h"

namespace emulated {

using Graph = std::vector<Work>;

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  pthread_t thread;
  std::vector<Stream*> streams;  // the first began it
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  bool spoiled = false;
};

namespace {

auto& captures = *new std::vector<std::shared_ptr<Capture>>;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool is_default(Stream& stream) { return &stream == &stream_at(nullptr); }

cudaStreamCaptureStatus status_of(const Stream& stream) {
  if (!stream.capture) return cudaStreamCaptureStatusNone;
  return stream.capture->spoiled ? cudaStreamCaptureStatusInvalidated
                                 : cudaStreamCaptureStatusActive;
}

}  // namespace

cudaError_t spoil(Capture& capture, cudaError_t error) {
  capture.spoiled = true;
  return error;
}

cudaError_t check_no_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (const auto& capture : captures) {
    const bool forbids = pthread_equal(capture->thread, pthread_self()) != 0
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread_mode == cudaStreamCaptureModeGlobal;
    if (forbids) return spoil(*capture);
  }
  return cudaSuccess;
}

cudaError_t capture_work(Stream& stream, Work work) {
  if (stream.capture->spoiled) return cudaErrorStreamCaptureInvalidated;
  stream.capture->graph->push_back(std::move(work));
  ++stream.captured[&stream];
  return cudaSuccess;
}

cudaError_t capture_wait(Stream& stream, const std::shared_ptr<Capture>& capture,
                         const Progress& progress) {
  if (!capture) return spoil(*stream.capture, cudaErrorStreamCaptureIsolation);
  if (is_default(stream)) return spoil(*capture, cudaErrorStreamCaptureImplicit);
  if (!stream.capture) {
    stream.capture = capture;
    capture->streams.push_back(&stream);
  }
  if (stream.capture != capture) return spoil(*capture, cudaErrorStreamCaptureMerge);
  for (const auto& [other, count] : progress)
    stream.captured[other] = std::max(stream.captured[other], count);
  return cudaSuccess;
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call(__func__, [&] {
    static unsigned long long last_id = 0;
    Stream& origin = stream_at(stream);
    if (is_default(origin)) return cudaErrorStreamCaptureUnsupported;
    if (origin.capture) return cudaErrorIllegalState;
    origin.capture = std::make_shared<Capture>(Capture{++last_id, mode, pthread_self(), {&origin}});
    captures.push_back(origin.capture);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return call(__func__, [&] {
    Stream& origin = stream_at(stream);
    const std::shared_ptr<Capture> capture = origin.capture;
    *pGraph = nullptr;
    if (!capture) return cudaErrorIllegalState;
    if (capture->streams[0] != &origin) return cudaErrorStreamCaptureUnmatched;
    Progress awaited = origin.captured;
    bool joined = true;
    for (Stream* member : capture->streams) {
      joined = joined && awaited[member] == member->captured[member];
      member->capture.reset();
      member->captured.clear();
    }
    std::erase(captures, capture);
    if (capture->spoiled) return cudaErrorStreamCaptureInvalidated;
    if (!joined) return cudaErrorStreamCaptureUnjoined;
    *pGraph = reinterpret_cast<cudaGraph_t>(capture->graph.release());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return call(__func__, [&] {
    *pCaptureStatus = status_of(stream_at(stream));
    return cudaSuccess;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* id_out, cudaGraph_t* graph_out,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     std::size_t* numDependencies_out) {
  return call(__func__, [&] {
    const Stream& asked = stream_at(stream);
    *captureStatus_out = status_of(asked);
    if (!asked.capture) return cudaSuccess;
    if (id_out != nullptr) *id_out = asked.capture->id;
    if (graph_out != nullptr)
      *graph_out = reinterpret_cast<cudaGraph_t>(asked.capture->graph.get());
    if (numDependencies_out != nullptr) *numDependencies_out = 0;
    return cudaSuccess;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* numNodes) {
  *numNodes = reinterpret_cast<Graph*>(graph)->size();
  return nodes == nullptr ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long) {
  return call(__func__, [&] {
    *pGraphExec = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(pGraphExec, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return call(__func__, [&] {
    count("graph", "cudaGraphLaunch", stream);
    for (const Work& work : *reinterpret_cast<Graph*>(graphExec)) {
      if (const cudaError_t failure = enqueue(stream_at(stream), work)) return failure;
    }
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete reinterpret_cast<Graph*>(graphExec);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace emulated
