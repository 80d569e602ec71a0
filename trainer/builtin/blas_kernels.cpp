#include "trainer/builtin/blas_kernels.hpp"

#include <cblas.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <string_view>

namespace fedring::builtin {
namespace {

constexpr const char* kernels_setting = "OPENBLAS_CORETYPE";

const char* kernels_for_this_processor() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return "SkylakeX";
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "Haswell";
#endif
  return nullptr;
}

}  // namespace

void choose_fast_blas_kernels(char** argv) {
  const std::set<std::string_view> fast{"Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"};
  const char* better = kernels_for_this_processor();
  if (better == nullptr || fast.contains(openblas_get_corename()) || std::getenv(kernels_setting) != nullptr)
    return;
  ::setenv(kernels_setting, better, 0);
  std::error_code ignored;  // After any failure here, the slow kernels are used.
  ::execv(std::filesystem::read_symlink("/proc/self/exe", ignored).c_str(), argv);
}

}  // namespace fedring::builtin
