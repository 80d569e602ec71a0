// A library to preload, with which Paho's sending thread misses wake-ups as it sometimes does on a busy
// machine. That thread finds its queue empty and then begins to wait, and here it pauses in between.
#include <dlfcn.h>
#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                                      const timespec* until) {
  constexpr std::chrono::nanoseconds pause = std::chrono::milliseconds(30);
  const auto wait =
      reinterpret_cast<decltype(&pthread_cond_timedwait)>(::dlsym(RTLD_NEXT, "pthread_cond_timedwait"));
  Dl_info caller{};
  ::dladdr(__builtin_return_address(0), &caller);
  if (std::string_view(caller.dli_fname).find("libpaho") == std::string_view::npos)
    return wait(condition, mutex, until);

  ::pthread_mutex_unlock(mutex);
  std::this_thread::sleep_for(pause);
  ::pthread_mutex_lock(mutex);
  const auto later = std::lldiv(until->tv_nsec + pause.count(), std::nano::den);
  const timespec postponed{until->tv_sec + later.quot, later.rem};
  return wait(condition, mutex, &postponed);
}
