#include "base/parallel.h"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

namespace khop {
namespace {

struct Loop {
  const std::function<void(Offset)>& task;
  Offset count;
  int vacancies;  // helpers that may still join
  int helpers = 0;
  std::atomic<Offset> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void work() {
    try {
      for (Offset i = next++; i < count; i = next++) task(i);
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// The caller never waits for a helper to start, so a busy or missing helper only costs speed.
class Helpers {
 public:
  // Never destroyed. A forked child has none of the threads, and starts a set of its own.
  static Helpers& instance() {
    static Helpers* current = [] {
      pthread_atfork(nullptr, nullptr, [] { current = new Helpers; });
      return new Helpers;
    }();
    return *current;
  }

  void run(Loop& loop) {
    std::unique_lock lock(mutex_);
    const int wanted = loop.vacancies;
    for (; started_ < wanted; ++started_) std::thread([this] { serve(); }).detach();
    open_.push_back(&loop);
    lock.unlock();
    for (int i = 0; i < wanted; ++i) opened_.notify_one();
    loop.work();
    lock.lock();
    std::erase(open_, &loop);
    left_.wait(lock, [&] { return loop.helpers == 0; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      opened_.wait(lock, [&] { return !open_.empty(); });
      Loop& loop = *open_.front();
      ++loop.helpers;
      if (--loop.vacancies == 0) open_.pop_front();
      lock.unlock();
      loop.work();
      lock.lock();
      if (--loop.helpers == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable opened_;
  std::condition_variable left_;
  std::deque<Loop*> open_;
  int started_ = 0;
};

}  // namespace

void run_tasks(int threads, Offset count, const std::function<void(Offset)>& task) {
  if (threads <= 1 || count <= 1) {
    for (Offset i = 0; i < count; ++i) task(i);
    return;
  }
  Loop loop{task, count, static_cast<int>(std::min<Offset>(threads, count)) - 1};
  Helpers::instance().run(loop);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace khop
