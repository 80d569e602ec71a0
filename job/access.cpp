#include "job/access.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::job {

Access Access::or_environment() const {
  const std::string word = flag_or_environment(insecure ? "1" : "", "FEDRING_INSECURE");
  if (!word.empty() && word != "0" && word != "1")
    throw InputError(fmt::format("FEDRING_INSECURE is {}; expected 1 or 0", quote(word)));
  return {flag_or_environment(broker, "FEDRING_BROKER"), flag_or_environment(kit, "FEDRING_KIT"),
          flag_or_environment(proxy, "FEDRING_PROXY"), flag_or_environment(broker_ca, "FEDRING_BROKER_CA"),
          word == "1"};
}

std::string flag_or_environment(const std::string& flag, const char* variable) {
  const char* value = std::getenv(variable);
  return flag.empty() && value != nullptr ? value : flag;
}

Broker with_login(Broker broker) {
  broker.login = {flag_or_environment(broker.login.user, "FEDRING_BROKER_USER"),
                  flag_or_environment(broker.login.password, "FEDRING_BROKER_PASSWORD")};
  return broker;
}

bool is_exempt_from_proxy(const std::string& host) {
  std::string list = lowercase(flag_or_environment(flag_or_environment("", "no_proxy"), "NO_PROXY"));
  std::ranges::replace(list, ',', ' ');
  const std::string dotted = "." + lowercase(host);
  std::istringstream entries(list);
  for (std::string entry; entries >> entry;) {
    if (entry == "*" || dotted.ends_with(entry.starts_with('.') ? entry : "." + entry)) return true;
  }
  return false;
}

}  // namespace fedring::job
