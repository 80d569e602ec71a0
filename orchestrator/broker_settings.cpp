#include "orchestrator/broker_settings.hpp"

#include <fmt/core.h>

#include <csignal>
#include <fstream>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/tier.hpp"
#include "roles/topics.hpp"
#include "trust/kit.hpp"

namespace fedring::orchestrator {
namespace {

using Kind = job::Principal::Kind;
using Party = roles::Topics::Party;

constexpr const char* pid_file = "mosquitto.pid";

class Acl {
 public:
  explicit Acl(const job::Job& job) : job_(job), topics_(job.name) {}

  void add(const job::Principal& holder) {
    if (holder.kind == Kind::broker) return;
    text_ += fmt::format("\nuser {}\n", holder.name());
    if (holder.kind == Kind::aggregator && holder.realm.empty()) return rule("readwrite", topics_.all());
    if (holder.kind == Kind::aggregator) return add_middle(job::Tier::of(job_, holder.realm).value());
    if (holder.kind == Kind::site) return add_site(holder.realm);
    for (const std::string& topic :
         {topics_.dashboard(), topics_.history(), topics_.events(), topics_.beacon()})
      rule("read", topic);
    if (holder.kind == Kind::job_operator) rule("write", topics_.stop());
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void rule(const char* right, const std::string& topic) {
    text_ += fmt::format("topic {} {}\n", right, topic);
  }

  void add_committer(const Party& party, const std::string& above) {
    rule("write", topics_.presence(party));
    for (const std::string& topic : topics_.notices(party, above)) rule("read", topic);
    rule("write", topics_.up(party, "+"));
    rule("read", topics_.down(party));
  }

  // The site's own reports are in its inbox. The realm's middle aggregator shares its level, and is somebody
  // else.
  void add_site(const std::string& realm) {
    add_committer(Party(realm), job::Tier::above(job_, {realm}).realm());
    const Party middle = job::TrainerId::aggregator_of(realm);
    for (const std::string& topic :
         {topics_.presence(middle), topics_.inbox(middle), topics_.up(middle, "+"), topics_.down(middle)})
      rule("deny", topic);
  }

  void add_middle(const job::Tier& tier) {
    add_committer(tier.id(), job::Tier::above(job_, tier.id()).realm());
    rule("readwrite", topics_.beacon(tier.realm()));
    rule("write", topics_.reports(tier.realm()));
    const auto serve = [&](const job::TrainerId& id, const Party& party) {
      if (!tier.serves(id)) return;
      rule("read", topics_.presence(party));
      rule("write", topics_.inbox(party));
      rule("read", topics_.up(party, tier.realm()));
      rule("write", topics_.down(party));
    };
    for (const std::string& realm : job_.realms()) serve({realm}, Party(realm));
    for (const job::Tier& other : job::Tier::middles(job_)) serve(other.id(), other.id());
  }

  const job::Job& job_;
  roles::Topics topics_;
  std::string text_ = "# fedring provision rewrites this file.\n";
};

}  // namespace

std::string broker_settings(const job::Address& listen, const std::optional<std::filesystem::path>& kit) {
  std::string text =
      fmt::format("listener {}{}\n", listen.port, listen.host.empty() ? "" : " " + listen.host);
  text += "persistence false\nset_tcp_nodelay true\nmax_queued_messages 100000\n";
  // Started by root it would change user. Then it could not read the key, nor be killed with its parent.
  text += "user root\n";
  if (!kit) return text + "allow_anonymous true\nconnection_messages false\n";

  const std::filesystem::path folder = absolute(*kit).lexically_normal();
  if (printable(folder.string()) != folder.string())
    throw InputError(quote(folder.string()) + ": Mosquitto cannot be told of a path with control characters");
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

std::string broker_acl(const job::Job& job, const std::set<job::Principal>& holders) {
  Acl acl(job);
  for (const job::Principal& each : job::Principal::all_in(job)) {
    if (holders.contains(each)) acl.add(each);
  }
  return acl.text();
}

// The file outlasts a broker that was killed, and the folder may be shared with another machine.
bool reload_broker(const std::filesystem::path& kit) {
  pid_t pid = 0;
  std::ifstream(kit / pid_file) >> pid;
  const std::filesystem::path process = fmt::format("/proc/{}", pid);
  std::ifstream arguments(process / "cmdline");
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    std::error_code is_no_file;
    if (equivalent(process / "cwd" / argument, kit / settings_file, is_no_file))
      return ::kill(pid, SIGHUP) == 0;
  }
  return false;
}

}  // namespace fedring::orchestrator
