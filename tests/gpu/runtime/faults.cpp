// Bad accesses, by the host or by a kernel.
//
// On a GPU a fault ruins the process. Here it is noted and the process goes on, so that one test
// fails and the next can run. A process that ends with a fault that nobody took fails too.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "state.h"

namespace emulated {
namespace {

constexpr int kExitStatus = 70;
constexpr std::string_view kHostAccess =
    "emulated device: host code read or wrote device memory (KHOP_EMULATED_CRASH=1 shows where)\n";

std::mutex& mutex = *new std::mutex;
std::string& faults = *new std::string;
std::atomic<bool> host_access = false;
const bool crashes = setting("KHOP_EMULATED_CRASH", 0) != 0;

struct sigaction earlier_handler;
thread_local sigjmp_buf* way_out = nullptr;

void on_bad_access(int, siginfo_t* info, void*) {
  if (way_out != nullptr && !crashes) siglongjmp(*way_out, 1);
  const std::uintptr_t address = number_of(info->si_addr);
  if (info->si_code > 0 && in_device_space(address)) {
    if (way_out == nullptr && !host_access.exchange(true)) {
      [[maybe_unused]] auto written = write(STDERR_FILENO, kHostAccess.data(), kHostAccess.size());
    }
    void* page = pointer_to(address - address % getpagesize());
    if (!crashes && mprotect(page, 1, PROT_READ | PROT_WRITE) == 0) return;
  }
  // The earlier handler, usually Python's, gets one turn only, since it may pass the signal back.
  sigaction(SIGSEGV, &earlier_handler, nullptr);
  earlier_handler = {};
  std::raise(SIGSEGV);
}

// Whether the kernel came to its end.
bool survives(const Kernel& kernel) {
  sigjmp_buf here;
  const bool jumped = sigsetjmp(here, 0) != 0;
  if (!jumped) {
    way_out = kernel.abandonable ? &here : nullptr;
    kernel.run();
  }
  way_out = nullptr;
  return !jumped;
}

[[gnu::destructor]] void fail_if_faults_are_left() {
  if (faults.empty() && !host_access) return;
  std::fflush(nullptr);
  _exit(kExitStatus);
}

}  // namespace

void report_fault(const std::string& message) {
  const std::string line = "emulated device: " + message + "\n";
  const std::lock_guard lock(mutex);
  if (faults.find(line) != std::string::npos) return;
  std::fputs(line.c_str(), stderr);
  faults += line;
  if (crashes) std::abort();
}

void forget_faults() {
  faults.clear();
  host_access = false;
}

// Called again and again, since Python's faulthandler may have taken the signal in between.
void watch_for_bad_accesses() {
  struct sigaction ours = {};
  struct sigaction before = {};
  ours.sa_sigaction = on_bad_access;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  sigaction(SIGSEGV, &ours, &before);
  if (before.sa_sigaction != on_bad_access) earlier_handler = before;
}

cudaError_t run_watched(const Kernel& kernel, int device) {
  const auto fail = [&](cudaError_t error, const std::string& what) {
    report_fault("the kernel '" + kernel.name + "' on cuda:" + std::to_string(device) + " " + what);
    return error;
  };
  for (const std::uintptr_t word : kernel.parameters) {
    const std::string objection = objection_to(word, device);
    if (!objection.empty()) return fail(cudaErrorIllegalAddress, "was given " + objection);
  }
  expose(only(device));
  try {
    if (survives(kernel)) return cudaSuccess;
    return fail(cudaErrorIllegalAddress, "touched memory that is freed, or was never its own");
  } catch (const std::exception& error) {
    way_out = nullptr;
    const std::string_view message = error.what();
    return fail(cudaErrorAssert, "failed: " + std::string(message.substr(0, message.find('\n'))));
  }
}

// The faults since the last call, one on a line.
extern "C" const char* emulated_take_faults() {
  thread_local std::string taken;
  const std::lock_guard lock(mutex);
  taken = faults;
  if (host_access) taken += kHostAccess;
  forget_faults();
  return taken.c_str();
}

}  // namespace emulated
