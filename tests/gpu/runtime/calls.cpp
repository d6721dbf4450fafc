// The way into every runtime call, with the failures that tests inject and the counts that they
// read. emulated.py calls the functions at the end.
#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <utility>

#include "state.h"

namespace emulated {
namespace {

struct Injection {
  int calls_left;  // negative for every call
  cudaError_t result;
  int hits = 0;
};

// Never destroyed, since torch releases memory and events while the process exits.
std::mutex& mutex = *new std::mutex;
auto& injections = *new std::map<std::string, Injection, std::less<>>;
std::string& journal = *new std::string;

int open_journals = 0;
bool used = false;
bool forked_after_use = false;
thread_local int uncounted_scopes = 0;
thread_local cudaError_t last_error = cudaSuccess;

// As with CUDA, a child cannot use the device if its parent has.
[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   forked_after_use = used;
                   forget_faults();
                   mutex.unlock();
                 });
}

cudaError_t outcome_of(const char* name, const std::function<cudaError_t()>& body) {
  const std::lock_guard lock(mutex);
  if (forked_after_use) return cudaErrorInitializationError;
  used = true;
  if (const auto found = injections.find(name); found != injections.end()) {
    Injection& injection = found->second;
    if (injection.calls_left < 0 || (injection.calls_left > 0 && --injection.calls_left == 0)) {
      ++injection.hits;
      return injection.result;
    }
  }
  const cudaError_t status = body();
  expose(0);
  return status;
}

}  // namespace

cudaError_t call(const char* name, const std::function<cudaError_t()>& body) {
  const cudaError_t status = outcome_of(name, body);
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

void count(const char* kind, const std::string& name, cudaStream_t stream) {
  if (open_journals == 0 || uncounted_scopes > 0) return;
  journal += kind + ('\t' + name) + '\t' + std::to_string(number_of(stream)) + '\n';
}

std::size_t setting(const char* variable, std::size_t otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : otherwise;
}

CountedAsOne::CountedAsOne(cudaStream_t stream, const std::string& name) {
  const std::lock_guard lock(mutex);
  count("kernel", name, stream);
  count("wait", name, stream);
  ++uncounted_scopes;
}

CountedAsOne::~CountedAsOne() { --uncounted_scopes; }

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

// The nth call from now, or with 0 every call, does nothing and returns `result`.
void emulated_inject(const char* name, int nth, cudaError_t result) {
  const std::lock_guard lock(mutex);
  injections.insert_or_assign(name, Injection{nth > 0 ? nth : -1, result});
}

// Returns how many calls were hit.
int emulated_stop_injecting(const char* name) {
  const std::lock_guard lock(mutex);
  const auto removed = injections.extract(name);
  return removed ? removed.mapped().hits : 0;
}

// Returns where the entries of this journal begin. Journals may nest.
std::size_t emulated_open_journal() {
  const std::lock_guard lock(mutex);
  if (open_journals++ == 0) journal.clear();
  return journal.size();
}

const char* emulated_close_journal(std::size_t start) {
  thread_local std::string entries;
  const std::lock_guard lock(mutex);
  --open_journals;
  entries = journal.substr(start);
  return entries.c_str();
}

}  // extern "C"
}  // namespace emulated
