#pragma once

#include <atomic>
#include <memory>

namespace khop {

// A value that is made on first use. It takes no lock, so that a fork cannot catch one held:
// threads that race each make a value, and one is kept.
template <class T>
class Once {
 public:
  Once() = default;
  Once(const Once&) = delete;
  Once& operator=(const Once&) = delete;

  // The value, if it has been made.
  const T* find() const { return published_.load(); }

  template <class Make>
  const T& get(const Make& make) {
    const T* known = published_.load();
    if (known != nullptr) return *known;
    auto made = std::make_unique<const T>(make());
    if (!published_.compare_exchange_strong(known, made.get())) return *known;
    kept_ = std::move(made);
    return *kept_;
  }

 private:
  std::atomic<const T*> published_ = nullptr;
  std::unique_ptr<const T> kept_;
};

}  // namespace khop
