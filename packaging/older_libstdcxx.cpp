// Of all that libfedring calls, only this function has a version that GCC 11's libstdc++ lacks. RHEL 9 has
// that libstdc++, and manylinux_2_34 allows no newer one. The wheel's libfedring keeps this copy to itself.
#include <condition_variable>

void std::condition_variable::wait(std::unique_lock<std::mutex>& lock) {
  ::pthread_cond_wait(native_handle(), lock.mutex()->native_handle());
}
