#include "orchestrator/provision/provision.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/provision/broker.hpp"
#include "orchestrator/provision/broker_settings.hpp"
#include "trust/authority.hpp"
#include "trust/kit.hpp"
#include "trust/pem.hpp"
#include "trust/signatures.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;
using job::Principal;
using trust::Kit;
using Kind = Principal::Kind;
using Hosts = std::vector<std::string>;

constexpr const char* authority_folder = "authority";

Principal find_holder(const std::set<Principal>& known, const std::string& word) {
  std::vector<std::string> names;
  for (const std::string& name : {word, "sites/" + job::flat_realm(word)}) {
    names.clear();
    for (const Principal& each : known) {
      if (names.emplace_back(each.folder()) == name) return each;
    }
  }
  throw InputError(fmt::format("the job has no kit named {}; {}", quote(word), suggestion(word, names)));
}

std::set<Principal> principals_in(const job::Job& job) {
  const std::vector<Principal> all = Principal::all_in(job);
  return {all.begin(), all.end()};
}

/// A name may begin with "*.".
std::string checked_host(const std::string& text) {
  const std::string star = text.starts_with("*.") ? "*." : "";
  const job::Address address = job::parse_host(text.substr(star.size()));
  if (address.port != 0 || address.host.find('%') != std::string::npos)
    throw InputError(fmt::format("--host {}: give a name or an address alone", quote(text)));
  if (address.host == "0.0.0.0" || address.host == "::")
    throw InputError(
        fmt::format("--host {}: give what others dial, and not what is listened on", quote(text)));
  return star + address.host;
}

std::optional<trust::Authority::Existing> existing_ca(const Provisioning& wanted) {
  if (wanted.ca_certificate.empty()) return std::nullopt;
  return {{wanted.ca_certificate, wanted.ca_key}};
}

/// Returns the authority's folder. Throws if there are kits and no authority ledger, since a new CA would
/// then overwrite kits that are in use.
fs::path authority_in(const Provisioning& wanted) {
  const fs::path& out = wanted.out;
  fs::path folder = out / authority_folder;
  if (exists(folder / trust::Authority::ledger_file)) return folder;
  for (const fs::path& sign : {folder / Kit::key_file, out / "broker" / Kit::certificate_file,
                               out / "aggregator" / Kit::certificate_file}) {
    if (!exists(sign)) continue;
    throw InputError(
        fmt::format("{} is there, and {} is not; put it back, or give another --out to start "
                    "afresh with a new CA",
                    sign.string(), (folder / trust::Authority::ledger_file).string()));
  }
  if (!wanted.renew.empty() || !wanted.revoke.empty())
    throw InputError(
        fmt::format("{}: nothing has been issued there; name the kits' folder with --out", out.string()));
  return folder;
}

bool is_hub(const Principal& holder) {
  return holder.kind == Kind::broker || holder.kind == Kind::aggregator;
}

// Everything is signed in memory first. Keys are then written before the authority ledger, and the ledger
// before certificates. So a run that is cut short loses no key, and leaves no certificate that could not be
// revoked.
class Provisioner {
 public:
  Provisioner(const job::Job& job, const Provisioning& wanted)
      : job_(job),
        wanted_(wanted),
        authority_(authority_in(wanted), job.federation_name(), existing_ca(wanted)) {
    known_.merge(authority_.holders());
  }

  std::vector<std::string> run() {
    read_hosts();
    for (const std::string& name : wanted_.revoke) revoke(find_holder(known_, name));
    for (const auto& [name, file] : wanted_.sign)
      issue(find_holder(principals_, name), trust::read_request(file), false);
    for (const std::string& name : wanted_.renew) renew(find_holder(principals_, name));
    for (const std::string& name : wanted_.except) await_request(find_holder(principals_, name));
    for (const Principal& holder : known_) complete(holder);
    write();
    return lines_;
  }

 private:
  struct Issued {
    trust::Certificate certificate;
    trust::Key key;  // Null unless the key was made here.
  };

  void await_request(const Principal& holder) {
    if (const auto* last = authority_.newest(holder);
        last != nullptr && (!last->revoked || issued_.contains(holder)))
      return lines_.push_back(holder.folder().string() + ": it has a certificate, so --except does nothing");
    authority_.awaited.insert(holder.name());
  }

  /// Issues a certificate that is due without being asked for: the holder's first, or one with a new host.
  void complete(const Principal& holder) {
    const trust::Authority::Entry* last = authority_.newest(holder);
    if (last != nullptr && last->revoked) return;
    if (!principals_.contains(holder)) {  // The new ACL would lock this holder out.
      throw InputError(
          fmt::format("{0} has a kit, and no part in {1}; use the newest job file, or add --revoke {0}",
                      holder.folder().string(), job_.file.string()));
    }
    if (authority_.awaited.contains(holder.name())) {
      lines_.push_back(fmt::format("{0}: it waits for --sign {0} FILE", holder.folder().string()));
    } else if (last == nullptr || lacks_a_host(holder, *last)) {
      renew(holder);
    }
  }

  void read_hosts() {
    Hosts hub;
    for (const std::string& text : wanted_.hosts) {
      const std::size_t equals = text.find('=');
      const std::string host = checked_host(text.substr(equals + 1));
      (equals == std::string::npos ? hub : hosts_[find_holder(principals_, text.substr(0, equals))])
          .push_back(host);
    }
    const job::Broker broker = *(authority_.broker = choose_broker(hub));
    const Principal root{job_.federation_name(), Kind::aggregator};
    if (hub.empty() && authority_.newest(root) == nullptr && !hosts_.contains(root))
      hub = {broker.address.host};
    if (!hub.empty() && job::is_loopback(hub.front()))
      hub.insert(hub.end(), {"127.0.0.1", "::1", "localhost"});
    for (const Principal& holder : {root, broker_})
      hosts_[holder].insert(hosts_[holder].begin(), hub.begin(), hub.end());
    hosts_[broker_].push_back(broker.address.host);
  }

  job::Broker choose_broker(const Hosts& hub) {
    if (!wanted_.broker.empty()) {
      job::Broker named = job::parse_broker_url(wanted_.broker);
      if (!named.tls)
        throw InputError(fmt::format("--broker {}: kits are for TLS; write mqtts://", named.url()));
      if (!named.login.password.empty())
        throw InputError("--broker: kits hold no password; set FEDRING_BROKER_PASSWORD where they are used");
      return named;
    }
    const bool goes_public = !hub.empty() && !job::is_loopback(hub.front());
    if (previous_broker_ && !(goes_public && job::is_loopback(previous_broker_->address.host)))
      return *previous_broker_;
    if (job_.broker && job_.broker->tls) return *job_.broker;
    if (hub.empty()) lines_.emplace_back("no --host is given, so these kits work on this machine only");
    if (!hub.empty() && hub.front().starts_with('*'))
      throw InputError("--host: the first must be one host, with no *");
    return {{hub.empty() ? "127.0.0.1" : hub.front(), 8883}, true};
  }

  bool lacks_a_host(const Principal& holder, const trust::Authority::Entry& entry) {
    const Hosts named = trust::hosts_of(*entry.certificate);
    return std::ranges::any_of(hosts_[holder], [&](const std::string& host) {
      return std::ranges::count(named, host) == 0 && !trust::covers(*entry.certificate, host);
    });
  }

  /// A holder keeps the hosts that it had. A middle aggregator has the root's hosts unless it is given its
  /// own.
  Hosts hosts_for(const Principal& holder) {
    const trust::Authority::Entry* last = authority_.newest(holder);
    Hosts all = last != nullptr ? trust::hosts_of(*last->certificate) : Hosts();
    for (const std::string& host : hosts_[holder]) {
      if (std::ranges::count(all, host) == 0) all.push_back(host);
    }
    const bool is_middle = holder.kind == Kind::aggregator && !holder.realm.empty();
    return all.empty() && is_middle ? hosts_for({job_.federation_name(), Kind::aggregator}) : all;
  }

  // The same key is signed again, so a site that keeps its own need not send another request.
  void renew(const Principal& holder) {
    const trust::Authority::Entry* last = authority_.newest(holder);
    if (issued_.contains(holder)) return;
    const bool keeps_key = last != nullptr && !last->revoked;
    issue(holder, keeps_key ? trust::public_key_of(last->certificate) : trust::make_key(), !keeps_key);
  }

  void issue(const Principal& holder, const trust::Key& key, bool made_here) {
    const trust::Authority::Entry* last = authority_.newest(holder);
    if (last != nullptr && !last->revoked &&
        !trust::is_same_key(key, trust::public_key_of(last->certificate))) {
      throw InputError(fmt::format("{0} has a certificate for another key; add --revoke {0} to replace it",
                                   holder.folder().string()));
    }
    readmits_ = readmits_ || (last != nullptr && last->revoked);
    const Hosts hosts = hosts_for(holder);
    const auto lifetime = std::chrono::duration<double, std::chrono::days::period>(wanted_.days);
    const trust::Certificate certificate =
        authority_.issue(holder, key, hosts, std::chrono::duration_cast<job::Duration>(lifetime));
    issued_[holder] = {certificate, made_here ? key : nullptr};
    lines_.push_back(fmt::format("{}: {}{}, until {}", (wanted_.out / holder.folder()).string(),
                                 made_here ? "a new kit" : "a certificate for the key that it has",
                                 hosts.empty() ? "" : " at " + listing(hosts),
                                 trust::date_text(trust::expiry_of(*certificate))));
  }

  void revoke(const Principal& holder) {
    if (authority_.newest(holder) == nullptr)
      throw InputError(fmt::format("{} has no certificate to revoke", holder.folder().string()));
    authority_.revoke(holder);
    lines_.push_back(fmt::format("{}: revoked", (wanted_.out / holder.folder()).string()));
  }

  void write() {
    const fs::path brokers = wanted_.out / broker_.folder();
    const job::Broker& broker = authority_.broker.value();
    const std::string settings = broker_settings(listening_address(broker), brokers);
    const bool is_first = !exists(brokers / acl_file);
    const bool moves = previous_broker_ && listening_address(*previous_broker_) != listening_address(broker);

    for (const auto& [holder, issued] : issued_)
      write_key(wanted_.out / holder.folder() / Kit::key_file, issued);
    authority_.save();
    update_revocations(wanted_.out / authority_folder, true);
    std::set<Principal> trusted;
    for (const Principal& holder : authority_.holders()) {
      if (!authority_.newest(holder)->revoked) write_kit(*trusted.insert(holder).first);
    }
    const std::string acl = broker_acl(job_, trusted);
    const bool is_acl_new = is_first || trust::read_text(brokers / acl_file) != acl;
    trust::write_text(brokers / acl_file, acl);
    if (moves || !exists(brokers / settings_file)) trust::write_text(brokers / settings_file, settings);

    if (previous_broker_ && previous_broker_->url() != broker.url())
      lines_.push_back(fmt::format("the broker is now {}; copy kit.json to each holder", broker.url()));
    if (lines_.empty())
      lines_.emplace_back("nothing is to be issued; --renew KIT gives one a new certificate");
    if (moves) lines_.push_back(fmt::format("{} is rewritten; now restart the broker", settings_file));
    if (!wanted_.revoke.empty() || readmits_)
      lines_.emplace_back("copy authority/revoked.pem to each aggregator whose kit is not in this folder");
    if (is_first || moves) return;
    if (is_acl_new || issued_.contains(broker_))
      lines_.emplace_back(reload_broker(brokers) ? "the broker has taken up the change"
                                                 : "send the broker SIGHUP if it is running");
    if (readmits_)
      lines_.emplace_back("restart the broker too if a connection with the revoked key may still be open");
  }

  static void write_key(const fs::path& file, const Issued& issued) {
    if (issued.key) return trust::write_key(file, issued.key);
    // A key file that does not match the certificate has a revoked key. Remove it, so that copying the kit
    // cannot overwrite the site's own key.
    if (exists(file) && !trust::is_same_key(trust::read_key(file), trust::public_key_of(issued.certificate)))
      fs::remove(file);
  }

  // A kit that has been moved away is not made again. A kit that has only its key is completed.
  void write_kit(const Principal& holder) {
    const fs::path folder = wanted_.out / holder.folder();
    const bool is_unfinished = exists(folder / Kit::key_file) && !exists(folder / Kit::certificate_file);
    const bool is_due = issued_.contains(holder) || is_unfinished;
    if (!is_due && !exists(folder / Kit::description_file)) return;
    Kit::describe(folder, authority_.broker.value());
    update_revocations(folder, is_hub(holder));
    if (!is_due) return;
    trust::write_text(folder / Kit::authorities_file, trust::to_pem(authority_.chain()));
    trust::write_text(folder / Kit::certificate_file,
                      trust::to_pem({&authority_.newest(holder)->certificate, 1}));
    if (!issued_.contains(holder)) lines_.push_back(folder.string() + ": it had no certificate, and now has");
  }

  // Sites never connect to each other, so only the hub needs to hear of a site's revocation.
  void update_revocations(const fs::path& folder, bool of_sites_too) {
    const fs::path file = folder / Kit::revocations_file;
    const trust::Revocations list = exists(file) ? trust::read_revocations(file) : nullptr;
    const auto is_missing = [&](const trust::Authority::Entry& entry) {
      return entry.revoked && (of_sites_too || is_hub(trust::holder_of(*entry.certificate).value())) &&
             !trust::is_listed(*entry.certificate, list);
    };
    std::set<Principal> revoked = of_sites_too ? authority_.holders() : std::set<Principal>();
    std::erase_if(revoked, [this](const Principal& holder) { return !authority_.newest(holder)->revoked; });
    if (!list || std::ranges::any_of(authority_.issued(), is_missing) ||
        trust::read_revoked_holders(file) != revoked)
      trust::write_text(file, trust::to_pem(authority_.revocations(), revoked));
  }

  const job::Job& job_;
  const Provisioning& wanted_;
  const Principal broker_{job_.federation_name(), Kind::broker};
  const std::set<Principal> principals_ = principals_in(job_);
  std::set<Principal> known_ = principals_;  // Also the holders that are no longer in the job file.
  trust::Authority authority_;
  const std::optional<job::Broker> previous_broker_ = authority_.broker;
  std::map<Principal, Hosts> hosts_;
  std::map<Principal, Issued> issued_;
  bool readmits_ = false;  // A holder that was revoked gets a new certificate.
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> provision(const job::Job& job, const Provisioning& wanted) {
  if (std::isnan(wanted.days)) throw InputError("--days: it is not a number");
  if (wanted.out.empty()) throw InputError("--out: it is empty; name a folder");
  return Provisioner(job, wanted).run();
}

std::vector<std::string> make_request(const job::Job& job, const std::string& holder,
                                      const fs::path& folder) {
  const Principal principal = find_holder(principals_in(job), holder);
  const fs::path key_file = folder / Kit::key_file;
  const trust::Key key = exists(key_file) ? trust::read_key(key_file) : trust::make_key();
  if (!exists(key_file)) trust::write_key(key_file, key);
  trust::write_text(folder / "request.pem", trust::request_for(key, principal));
  return {fmt::format(
              "{} stays here; send {} to whoever runs the job, and put the files that come back beside it",
              key_file.string(), (folder / "request.pem").string()),
          fmt::format("the other sites can pin this key with this line in their {}:\n{} {}", Kit::pins_file,
                      principal.realm, trust::fingerprint_of(key))};
}

}  // namespace fedring::orchestrator
