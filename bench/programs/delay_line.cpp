#include "bench/programs/delay_line.hpp"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <deque>
#include <vector>

#include "diagnostics/error.hpp"

namespace fedring::bench {
namespace {

using channels::Descriptor;
using channels::Duration;

constexpr std::size_t longest_frame = 2048;

Descriptor make_tap(const std::string& name) {
  Descriptor tap(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), "open /dev/net/tun");
  ifreq request{};
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  if (::ioctl(tap.number(), TUNSETIFF, &request) != 0)
    throw RunError("cannot make a TAP interface: " + system_cause());
  return tap;
}

struct InFlight {
  Duration due;
  int to;
  std::vector<char> bytes;
};

}  // namespace

DelayLine::DelayLine(const std::string& one, const std::string& other, Duration each_way)
    : ends_{make_tap(one), make_tap(other)},
      thread_([this, each_way](const std::stop_token& stop) { carry(stop, each_way); }) {}

void DelayLine::carry(const std::stop_token& stop, Duration each_way) const {
  std::deque<InFlight> frames;
  std::array<char, longest_frame> buffer{};
  std::array watched{pollfd{ends_[0].number(), POLLIN}, pollfd{ends_[1].number(), POLLIN}};
  while (!stop.stop_requested()) {
    ::poll(watched.data(), watched.size(), frames.empty() ? 100 : 1);
    const Duration now = channels::steady_time();
    for (std::size_t end = 0; end < 2; ++end) {
      for (ssize_t count = 0; (count = ::read(watched.at(end).fd, buffer.data(), buffer.size())) > 0;)
        frames.push_back({now + each_way, watched.at(1 - end).fd, {buffer.data(), buffer.data() + count}});
    }
    // A frame for an interface that is down is lost, as on any cable.
    for (; !frames.empty() && frames.front().due <= now; frames.pop_front())
      std::ignore = ::write(frames.front().to, frames.front().bytes.data(), frames.front().bytes.size());
  }
}

}  // namespace fedring::bench
