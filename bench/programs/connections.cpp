#include "bench/programs/connections.hpp"

#include <fmt/core.h>

#include <map>
#include <regex>

#include "bench/programs/command.hpp"

namespace fedring::bench {
namespace {

/// The ports of a sender and of a receiver.
using Direction = std::pair<std::string, std::string>;

// Paho's connection to its own process is no link.
std::vector<Direction> directions_between_processes() {
  const std::string sockets = run_command("ss --no-header --tcp --numeric --processes state established");
  const std::regex socket(R"(:(\d+) +\S+:(\d+) +users:.*pid=(\d+))");
  std::map<Direction, std::string> senders;
  for (std::sregex_iterator each(sockets.begin(), sockets.end(), socket), end; each != end; ++each)
    senders[{(*each)[1], (*each)[2]}] = (*each)[3];
  std::vector<Direction> found;
  for (const auto& [direction, sender] : senders) {
    const auto receiver = senders.find({direction.second, direction.first});
    if (receiver != senders.end() && receiver->second != sender) found.push_back(direction);
  }
  return found;
}

}  // namespace

// A silence outlasts its connection by far, and ends only so that the ports may be used again.
bool silence_a_connection(std::mt19937_64& random) {
  const std::vector<Direction> directions = directions_between_processes();
  if (directions.empty()) return false;
  const auto& [from, to] = directions[random() % directions.size()];
  const std::string back = random() % 2 == 0 ? fmt::format(", {} . {}", to, from) : "";
  run_command(
      fmt::format("nft table inet drill {{ set silent {{ typeof tcp sport . tcp dport; timeout 2m; }}; "
                  "chain in {{ type filter hook input priority 0; }}; }}; flush chain inet drill in; "
                  "add rule inet drill in tcp sport . tcp dport @silent drop; add element inet drill silent "
                  "{{ {} . {}{} }}",
                  from, to, back));
  return true;
}

void end_all_silences() { run_command("nft add table inet drill; delete table inet drill"); }

}  // namespace fedring::bench
