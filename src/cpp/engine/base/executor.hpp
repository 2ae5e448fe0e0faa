// Runs one call's tasks on OpenMP threads. Every parallel loop in the engine is Executor::for_each.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <optional>

#include "engine/base/memory.hpp"

namespace ivnet {

// Call once, at load. Limits a forked child to one thread, as its copy of OpenMP's pool would hang.
void register_fork_handler();

class Executor {
 public:
  static constexpr int kMaxThreads = 1024;

  // The calling thread runs `check_interrupt` periodically. It throws to stop the work.
  explicit Executor(int threads, void (*check_interrupt)() = nullptr);

  int size() const { return size_; }

  // Calls body(task, scratch) for each task in [0, count); each thread makes its scratch once.
  // Tasks must not depend on which thread runs them. The first exception stops them all.
  template <class MakeScratch, class Body>
  void for_each(Index count, MakeScratch make_scratch, Body body) {
    std::atomic<Index> next = 0;
    std::atomic_flag failed;
    std::exception_ptr exception;
    const auto run_worker = [&](bool is_caller) noexcept {
      try {
        std::optional<decltype(make_scratch())> scratch;
        for (Index task; (task = next++) < count;) {
          if (!scratch) scratch.emplace(make_scratch());
          body(task, *scratch);
          if (is_caller) poll_interrupt();
        }
      } catch (...) {
        next = count;
        if (!failed.test_and_set()) exception = std::current_exception();
      }
    };
    if (count > 1 && size_ > 1) {
#pragma omp parallel num_threads(size_)
      run_worker(omp_get_thread_num() == 0);
    } else {
      run_worker(true);
    }
    if (exception) std::rethrow_exception(exception);
  }

  template <class Body>
  void for_each(Index count, Body body) {
    for_each(count, [] { return 0; }, [&](Index task, int) { body(task); });
  }

  // Splits [0, count) into ranges of at most `max_size` items, and calls body(first, end, scratch)
  // on each. The ranges are smaller if that keeps more threads busy.
  template <class MakeScratch, class Body>
  void for_each_range(Index count, Index max_size, MakeScratch make_scratch, Body body) {
    const Index tasks = std::min(count, round_up(ceil_div(count, max_size), size_));
    for_each(tasks, make_scratch, [&](Index task, auto& scratch) {
      body(task * count / tasks, (task + 1) * count / tasks, scratch);
    });
  }

  template <class Body>
  void for_each_range(Index count, Index max_size, Body body) {
    for_each_range(
        count, max_size, [] { return 0; }, [&](Index first, Index end, int) { body(first, end); });
  }

  // Checks for an interrupt within a long serial loop. It is cheap enough to call for every sample.
  void poll_interrupt();

 private:
  int size_;
  void (*check_interrupt_)();
  std::chrono::steady_clock::time_point last_poll_;
};

}  // namespace ivnet
