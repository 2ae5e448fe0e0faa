#include "engine/base/executor.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <fstream>
#include <sstream>
#include <string>

namespace ivnet {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

std::atomic<bool> is_forked = false;

// Detects a fork from before this library was loaded, by the process flags in Linux's proc(5).
bool is_forked_without_exec() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string status, skipped;
  std::getline(std::ifstream("/proc/self/stat"), status);
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

// Returns how many threads could be started. OpenMP ends the process if it cannot map a new
// thread's stack, so this tries a mapping first.
int start_threads(int threads) {
  constexpr std::size_t kBytesPerThread = std::size_t{16} << 20;
  thread_local int started = 1;
  if (threads <= started) return threads;
  const std::size_t bytes = (threads - started) * kBytesPerThread;
  void* mapping = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapping == MAP_FAILED) return started;
  munmap(mapping, bytes);
#pragma omp parallel num_threads(threads)
  {
#pragma omp barrier
  }
  return started = threads;
}

}  // namespace

void register_fork_handler() {
  is_forked = is_forked_without_exec();
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

Executor::Executor(int threads, void (*check_interrupt)())
    : size_(is_forked ? 1 : start_threads(std::clamp(threads, 1, kMaxThreads))),
      check_interrupt_(check_interrupt),
      last_poll_(std::chrono::steady_clock::now()) {}

void Executor::poll_interrupt() {
  if (!check_interrupt_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  check_interrupt_();
}

}  // namespace ivnet
