#include "channels/stream/network.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "channels/stream/credentials.hpp"
#include "channels/stream/tls.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "trust/pem.hpp"

namespace fedring::channels {
namespace {

constexpr const char* get_a_kit = "give it a kit from fedring provision with --kit";

job::Broker choose_broker(const job::Job& job, const std::string& url, const std::optional<trust::Kit>& kit) {
  if (!url.empty()) return job::parse_broker_url(url);
  if (kit) return kit->broker;
  if (job.broker) return *job.broker;
  throw InputError(
      "no broker is named; pass --broker mqtt://HOST:PORT, set FEDRING_BROKER, or add \"broker\" to " +
      job.file.string());
}

auto only(const job::Principal& expected) {
  return [expected](const job::Principal& found) { return found == expected; };
}

}  // namespace

Network::Network(const job::Job& job, const job::Access& access) {
  const auto [url, folder, proxy, broker_ca, insecure] = access.or_environment();
  std::optional<trust::Kit> kit;
  if (!folder.empty()) {
    kit = trust::Kit::load(std::filesystem::absolute(folder));
    if (kit->holder.federation != job.federation_name())
      throw InputError(fmt::format("{}: the kit is for {}, and this job's federation is {}", folder,
                                   kit->holder.text(), quote(job.federation_name())));
    kit->require_valid();
    kit_ = std::make_shared<trust::Kit>(*kit);
    holder_ = kit->holder;
    own_ = std::make_shared<Credentials>(kit);
  }
  broker_ = job::with_login(choose_broker(job, url, kit));
  if (!proxy.empty()) proxy_ = job::parse_proxy_url(proxy);
  insecure_ = insecure;
  if (!broker_.tls) {
    if (!broker_ca.empty())
      throw InputError(
          fmt::format("{} has no TLS, so a CA for the broker has no effect; write mqtts://", broker_.url()));
    for (const job::Address& hop : {broker_.address, first_hop(broker_.address)})
      require_loopback("dialling", hop, "use a broker with mqtts://");
  } else if (broker_ca.empty()) {
    for_broker_ = own_ ? own_ : std::make_shared<Credentials>(kit);
  } else {
    for_broker_ = std::make_shared<Credentials>(kit, trust::read_certificates(broker_ca));
  }
}

std::set<job::Principal> Network::revoked() const {
  return own_ ? own_->revoked_holders() : std::set<job::Principal>();
}

std::string Network::site() const {
  if (holder_.value().kind == job::Principal::Kind::site) return holder_->realm;
  throw InputError(fmt::format("{}: the kit is for {}; a trainer needs one of those in sites/",
                               kit_->folder.string(), holder_->text()));
}

void Network::require_holder(const job::Principal& principal) const {
  if (holder_ && *holder_ != principal) {
    throw InputError(fmt::format("{}: the kit is for {}, and cannot speak for {}; use the kit {}",
                                 kit_->folder.string(), holder_->text(), principal.text(),
                                 principal.folder().string()));
  }
}

void Network::require_loopback(const char* action, const job::Address& address, const char* remedy) const {
  if (insecure_ || job::is_loopback(address.host)) return;
  throw InputError(
      fmt::format("{} {} without TLS is refused, as plaintext is for loopback; {}, or on a network that you "
                  "trust pass --insecure "
                  "(FEDRING_INSECURE=1)",
                  action, address.text(), remedy));
}

std::optional<job::Proxy> Network::proxy_for(const job::Address& target) const {
  return proxy_ && !job::is_exempt_from_proxy(target.host) ? proxy_ : std::nullopt;
}

job::Address Network::first_hop(const job::Address& target) const {
  const std::optional<job::Proxy> proxy = proxy_for(target);
  return proxy ? proxy->address : target;
}

std::shared_ptr<Stream> Network::dial_broker(Loop& loop, Duration patience) const {
  auto stream = dial(loop, broker_.address, patience, proxy_for(broker_.address));
  if (!broker_.tls) return stream;
  const auto is_broker = [](const job::Principal& found) {
    return found.kind == job::Principal::Kind::broker;
  };
  return secure(loop, stream, for_broker_,
                {.host = broker_.address.host, .accepts = is_broker, .accepts_outsiders = true}, patience);
}

std::shared_ptr<Stream> Network::dial_aggregator(Loop& loop, const job::Address& address,
                                                 const std::string& realm, Duration patience,
                                                 Reached reached) const {
  for (const job::Address& hop : {address, first_hop(address)}) {
    if (!holder_) require_loopback("dialling", hop, get_a_kit);
  }
  return call_aggregator(loop, dial(loop, address, patience, proxy_for(address), std::move(reached)), realm,
                         patience, address.host);
}

std::shared_ptr<Stream> Network::call_aggregator(Loop& loop, std::shared_ptr<Stream> stream,
                                                 const std::string& realm, Duration patience,
                                                 const std::string& host) const {
  if (!holder_) return stream;
  return secure(
      loop, std::move(stream), own_,
      {.host = host, .accepts = only({holder_->federation, job::Principal::Kind::aggregator, realm})},
      patience);
}

std::shared_ptr<Stream> Network::dial_ring_peer(Loop& loop, const job::Address& address,
                                                Duration patience) const {
  if (!holder_) require_loopback("dialling", address, get_a_kit);
  auto stream = dial(loop, address, patience);
  return holder_ ? secure(loop, stream, own_, {.host = address.host, .accepts = only(*holder_)}, patience)
                 : stream;
}

void Network::require_safe_to_listen(const job::Address& address) const {
  if (!holder_) require_loopback("listening on", address, get_a_kit);
}

job::Address Network::as_certified(const job::Address& address, bool may_change) const {
  const std::vector<std::string> hosts =
      kit_ ? trust::hosts_of(*kit_->certificate) : std::vector<std::string>();
  const auto outer = std::ranges::find_if(
      hosts, [](const std::string& host) { return !host.starts_with('*') && !job::is_loopback(host); });
  const bool accepted = hosts.empty() || trust::covers(*kit_->certificate, address.host);
  if (may_change && outer != hosts.end() && (!accepted || job::is_loopback(address.host)))
    return {*outer, address.port};
  if (accepted) return address;
  throw InputError(
      fmt::format("{}: the kit is for {}, so nobody would accept it at {}; --advertise one of those, or have "
                  "fedring provision add the "
                  "host with --host",
                  kit_->folder.string(), printable(listing(hosts)), address.host));
}

std::shared_ptr<Stream> Network::answer(Loop& loop, std::shared_ptr<Stream> stream, Duration patience) const {
  if (!holder_) return stream;
  const auto accepts = [self = *holder_](const job::Principal& caller) { return self.receives(caller); };
  return secure(loop, std::move(stream), own_, {.is_caller = false, .accepts = accepts}, patience);
}

}  // namespace fedring::channels
