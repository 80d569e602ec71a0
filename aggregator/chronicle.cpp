#include "aggregator/chronicle.hpp"

#include <utility>

#include "roles/topics.hpp"
#include "roles/wire.hpp"

namespace fedring::aggregator {
namespace {

constexpr std::uint64_t batch_bytes = std::uint64_t{4} << 20U;
constexpr channels::Duration period = std::chrono::milliseconds(500);
constexpr channels::Duration longest_finish = std::chrono::seconds(2);

}  // namespace

Chronicle::Chronicle(channels::Loop& loop, const std::string& job, const std::filesystem::path& log,
                     channels::Mqtt& mqtt)
    : topic_(roles::Topics(job).history()),
      mqtt_(mqtt),
      log_(log, tensor::File::Mode::read),
      history_{.job = job},
      reader_(loop) {}

void Chronicle::refresh() {
  if (channels::steady_time() < due_ || std::exchange(reading_, true)) return;
  const auto whole = std::make_shared<bool>();
  reader_.offload([this, whole] { *whole = read_on(); },
                  [this, whole] {
                    reading_ = false;
                    if (!*whole) return refresh();
                    due_ = channels::steady_time() + period;
                    publish();
                  });
}

void Chronicle::finish() {
  reader_.finish();
  for (const channels::Duration end = channels::steady_time() + longest_finish;
       channels::steady_time() < end;) {
    if (read_on()) return publish();
  }
}

bool Chronicle::read_on() {
  const std::uint64_t size = std::max(log_.size(), offset_);
  const std::string text = log_.read_text(offset_, std::min(size - offset_, batch_bytes));
  offset_ += text.size();
  for (const roles::events::Logged& logged : lines_.read(text)) history_.note(logged);
  changed_ = changed_ || !text.empty() || text_.empty();
  if (offset_ == size && changed_) text_ = roles::encode(history_);
  return offset_ == size;
}

void Chronicle::publish() {
  if (changed_ || owed_) mqtt_.publish({topic_, text_, true});
  changed_ = owed_ = false;
}

}  // namespace fedring::aggregator
