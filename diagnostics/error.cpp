#include "diagnostics/error.hpp"

#include <cerrno>
#include <cstdio>
#include <new>
#include <system_error>

namespace fedring {
namespace {

int report(const char* message, int status) noexcept {
  std::fprintf(stderr, "%s\n", message);
  return status;
}

}  // namespace

std::string system_cause() { return std::generic_category().message(errno); }

int exit_status_of(const std::function<int()>& body) noexcept {
  try {
    return body();
  } catch (const InputError& error) {
    return report(error.what(), status_bad_input);
  } catch (const JobEnded& ended) {
    return report(ended.what(), status_done);
  } catch (const std::bad_alloc&) {
    return report("out of memory; the model or the data is too large for this machine", status_failed);
  } catch (const std::exception& error) {
    return report(error.what(), status_failed);
  }
}

}  // namespace fedring
