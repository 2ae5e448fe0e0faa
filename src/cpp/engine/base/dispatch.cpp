#include "engine/base/dispatch.hpp"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ivnet {

namespace baseline {
extern const Kernels table;
}
namespace avx2 {
extern const Kernels table;
}
namespace dotprod {
extern const Kernels table;
}
namespace avx512 {
extern const Kernels table;
}

std::vector<const Kernels*> get_supported_tables() {
  std::vector<const Kernels*> tables{&baseline::table};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    tables.push_back(&avx2::table);
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vnni")) {
    tables.push_back(&avx512::table);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) tables.push_back(&dotprod::table);
#endif
  return tables;
}

static const Kernels& select_kernels() {
  const auto tables = get_supported_tables();
  const char* requested = std::getenv("IVNET_ISA");
  if (!requested || !*requested) return *tables.back();
  std::string names;
  for (const Kernels* table : tables) {
    if (std::string(table->name) == requested) return *table;
    names += std::string(" ") + table->name;
  }
  throw std::invalid_argument(
      "IVNET_ISA must name an instruction set that this processor supports:" + names);
}

const Kernels& kernels() {
  static const Kernels& selected = select_kernels();
  return selected;
}

}  // namespace ivnet
