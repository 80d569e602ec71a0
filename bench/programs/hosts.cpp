#include "bench/programs/hosts.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include "bench/programs/command.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// tbf counts whole Ethernet frames.
constexpr double frame_over_payload = 1514.0 / 1448;

channels::Descriptor network_of(const std::string& process) {
  return {::open(("/proc/" + process + "/ns/net").c_str(), O_RDONLY | O_CLOEXEC), "open a network namespace"};
}

void move_to(const channels::Descriptor& network) {
  if (::setns(network.number(), CLONE_NEWNET) != 0)
    throw RunError("cannot enter a network namespace: " + system_cause());
}

}  // namespace

Words Hosts::Host::inside(Words command) const {
  command.insert(command.begin(), {"nsenter", "--net", "--target", keeper});
  return command;
}

void Hosts::Host::visit(const std::function<void()>& work) const {
  const channels::Descriptor before = network_of("thread-self");
  move_to(network_of(keeper));
  work();
  move_to(before);
}

Hosts::Hosts()
    : home_(network_of("thread-self")),
      log_(fs::temp_directory_path() / fmt::format("fedring-hosts-{}.log", ::getpid())) {
  if (::unshare(CLONE_NEWNET) != 0) throw RunError("cannot make a network namespace: " + system_cause());
  run_command("ip link set lo up");
  // Left to itself, a bridge changes its address as ports are added, and the hosts so far lose it.
  run_command("ip link add switch up address 02:00:00:00:00:01 type bridge");
  run_command(fmt::format("ip address add {}/24 dev switch", hub));
}

Hosts::~Hosts() {
  ::setns(home_.number(), CLONE_NEWNET);
  std::error_code ignored;
  fs::remove(log_, ignored);
}

Hosts::Host Hosts::add(const Wire& wire) {
  const std::string pid = std::to_string(
      keepers_.emplace_back(orchestrator::Launch{{"unshare", "--net", "sleep", "infinity"}, log_}).pid());
  Drill::await("a namespace", [&] {
    return fs::read_symlink("/proc/" + pid + "/ns/net") != fs::read_symlink("/proc/thread-self/ns/net");
  });
  Host host{fmt::format("10.77.0.{}", keepers_.size() + 1), pid, fmt::format("port{}", keepers_.size())};
  const std::string& port = host.port;
  if (wire.round_trip > channels::Duration::zero()) {
    delays_.emplace_back(port, "wire", wire.round_trip / 2);
  } else {
    run_command(fmt::format("ip link add {} type veth peer name wire", port));
  }
  run_command(fmt::format("ip link set {} up master switch", port));
  run_command("ip link set wire netns " + pid);
  run_command("ip link set lo up", host.inside());
  run_command("ip link set wire up", host.inside());
  run_command(fmt::format("ip address add {}/24 dev wire", host.address), host.inside());
  reshape(host, wire);
  if (const std::string& control = wire.congestion_control; !control.empty()) {
    run_command(fmt::format("ip route add {} dev switch congctl {}", host.address, control));
    run_command(fmt::format("ip route add {} dev wire congctl {}", hub, control), host.inside());
  }
  return host;
}

void Hosts::reshape(const Host& host, const Wire& wire) const {
  // As in a router, the queue holds about a round trip's worth.
  const std::string shaping = fmt::format("root tbf rate {:.0f}bit burst 96kb latency {:.0f}ms",
                                          8 * wire.bytes_per_s * frame_over_payload,
                                          std::max(20.0, 1e3 * job::in_seconds(wire.round_trip)));
  run_command(fmt::format("tc qdisc replace dev {} {}", host.port, shaping));
  run_command("tc qdisc replace dev wire " + shaping, host.inside());
}

}  // namespace fedring::bench
