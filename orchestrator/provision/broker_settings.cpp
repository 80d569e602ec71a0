#include "orchestrator/provision/broker_settings.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <boost/algorithm/string.hpp>
#include <sstream>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/tier.hpp"
#include "roles/protocol/topics.hpp"
#include "trust/kit.hpp"

namespace fedring::orchestrator {
namespace {

using Kind = job::Principal::Kind;
using Party = roles::Topics::Party;

/// Mosquitto reads this key as a comment. Its value is the folder in which the kit was made.
constexpr const char* origin_key = "#kit";

class Acl {
 public:
  /// A federation's broker carries no jobs but that federation's, whatever their names.
  explicit Acl(const job::Job& job) : job_(job), topics_(job.federation ? "+" : job.name) {}

  void add(const job::Principal& holder) {
    if (holder.kind == Kind::broker) return;
    text_ += fmt::format("\nuser {}\n", holder.name());
    if (holder.kind == Kind::aggregator && holder.realm.empty()) return rule("readwrite", topics_.all());
    if (holder.kind == Kind::aggregator) return add_middle(job::Tier::of(job_, holder.realm).value());
    if (holder.kind == Kind::site) return add_site(holder.realm);
    for (const std::string& topic : {topics_.dashboard(), topics_.history(), topics_.events(),
                                     topics_.aggregator_heartbeat(), federation_.site("+")})
      rule("read", topic);
    if (holder.kind == Kind::job_operator) rule("write", topics_.stop());
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void rule(const char* right, const std::string& topic) {
    text_ += fmt::format("topic {} {}\n", right, topic);
  }

  void add_committer(const Party& party, const std::string& above) {
    rule("write", topics_.trainer_heartbeat(party));
    for (const std::string& topic : topics_.notices(party, above)) rule("read", topic);
    rule("write", topics_.up(party, "+"));
    rule("read", topics_.down(party));
  }

  // The site's own reports are in its inbox. The realm's middle aggregator has topics under the same realm,
  // but is another principal, so the site is denied those topics.
  void add_site(const std::string& realm) {
    add_committer(Party(realm), job::Tier::above(job_, {realm}).realm());
    rule("readwrite", federation_.site(realm));
    const Party middle = job::TrainerId::aggregator_of(realm);
    for (const std::string& topic : {topics_.trainer_heartbeat(middle), topics_.inbox(middle),
                                     topics_.up(middle, "+"), topics_.down(middle)})
      rule("deny", topic);
  }

  void add_middle(const job::Tier& tier) {
    add_committer(tier.id(), job::Tier::above(job_, tier.id()).realm());
    rule("readwrite", topics_.aggregator_heartbeat(tier.realm()));
    rule("write", topics_.reports(tier.realm()));
    const auto serve = [&](const job::TrainerId& id, const Party& party) {
      if (!tier.serves(id)) return;
      rule("read", topics_.trainer_heartbeat(party));
      rule("write", topics_.inbox(party));
      rule("read", topics_.up(party, tier.realm()));
      rule("write", topics_.down(party));
    };
    for (const std::string& realm : job_.realms()) serve({realm}, Party(realm));
    for (const job::Tier& other : job::Tier::middles(job_)) serve(other.id(), other.id());
  }

  const job::Job& job_;
  roles::Topics topics_;
  roles::Topics federation_{job_.federation_name()};
  std::string text_ = "# fedring provision rewrites this file.\n";
};

std::filesystem::path path_for_settings(const std::filesystem::path& kit) {
  std::filesystem::path folder = absolute(kit).lexically_normal();
  if (printable(folder.string()) != folder.string())
    throw InputError(quote(folder.string()) + ": Mosquitto cannot be told of a path with control characters");
  return folder;
}

struct Setting {
  std::string key;
  std::string value;
};

std::vector<Setting> settings_in(const std::string& text) {
  std::vector<Setting> settings;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    boost::trim(line);
    const std::size_t gap = std::min(line.find_first_of(" \t"), line.size());
    settings.push_back({line.substr(0, gap), boost::trim_copy(line.substr(gap))});
  }
  return settings;
}

}  // namespace

job::Address listening_address(const job::Broker& broker) {
  return {job::is_loopback(broker.address.host) ? broker.address.host : "", broker.address.port};
}

std::string broker_settings(const job::Address& listen, const std::optional<std::filesystem::path>& kit) {
  std::string text =
      fmt::format("listener {}{}\n", listen.port, listen.host.empty() ? "" : " " + listen.host);
  text += "persistence false\nset_tcp_nodelay true\nmax_queued_messages 100000\n";
  // If root starts Mosquitto, it would switch to another user. It could then neither read the key nor be
  // killed with its parent.
  text += "user root\n";
  if (!kit) return text + "allow_anonymous true\nconnection_messages false\n";

  const std::filesystem::path folder = path_for_settings(*kit);
  text += fmt::format("{} {}\n", origin_key, (folder / "").string());
  text += "max_queued_bytes 268435456\nmax_packet_size 4194304\n";
  text +=
      "tls_version tlsv1.3\nrequire_certificate true\nuse_identity_as_username true\nallow_anonymous false\n";
  for (const auto& [key, file] : {std::pair{"cafile", trust::Kit::authorities_file},
                                  {"crlfile", trust::Kit::revocations_file},
                                  {"certfile", trust::Kit::certificate_file},
                                  {"keyfile", trust::Kit::key_file},
                                  {"acl_file", acl_file},
                                  {"pid_file", pid_file}})
    text += fmt::format("{} {}\n", key, (folder / file).string());
  return text;
}

bool has_listener(const std::string& settings) {
  return std::ranges::count(settings_in(settings), "listener", &Setting::key) > 0;
}

// Mosquitto would not start with a pid file that it cannot write.
std::string settings_for_kit_at(const std::filesystem::path& kit, const std::string& text) {
  const std::vector<Setting> settings = settings_in(text);
  const std::filesystem::path folder = path_for_settings(kit);
  const auto origin = std::ranges::find(settings, origin_key, &Setting::key);
  const std::filesystem::path old_folder =
      (origin == settings.end() ? folder / "" : std::filesystem::path(origin->value)).parent_path();
  std::string moved;
  bool has_own_pid_file = false;
  for (const auto& [key, value] : settings) {
    const std::filesystem::path file = value;
    const bool is_in_kit = key.ends_with("file") && file.parent_path() == old_folder;
    has_own_pid_file |= key == "pid_file" && !is_in_kit;
    if (key != "pid_file" || !is_in_kit)
      moved += boost::trim_copy(key + ' ' + (is_in_kit ? (folder / file.filename()).string() : value));
    moved += '\n';  // Mosquitto's errors then have the file's line numbers.
  }
  if (has_own_pid_file || ::access(folder.c_str(), W_OK) != 0) return moved;
  return moved + fmt::format("pid_file {}\n", (folder / pid_file).string());
}

std::string broker_acl(const job::Job& job, const std::set<job::Principal>& holders) {
  Acl acl(job);
  for (const job::Principal& each : job::Principal::all_in(job)) {
    if (holders.contains(each)) acl.add(each);
  }
  return acl.text();
}

}  // namespace fedring::orchestrator
