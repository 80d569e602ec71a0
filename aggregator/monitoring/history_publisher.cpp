#include "aggregator/monitoring/history_publisher.hpp"

#include <utility>

#include "roles/monitoring/site_reports.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::aggregator {
namespace {

constexpr std::uint64_t log_batch_bytes = std::uint64_t{4} << 20U;
constexpr channels::Duration period = std::chrono::milliseconds(500);
constexpr channels::Duration longest_finish = std::chrono::seconds(2);

}  // namespace

HistoryPublisher::HistoryPublisher(channels::Loop& loop, const std::string& job,
                                   const std::filesystem::path& log, channels::Mqtt& mqtt, Sites sites)
    : topics_(job),
      mqtt_(mqtt),
      sites_(std::move(sites)),
      path_(log),
      log_(std::in_place, log, tensor::File::Mode::read),
      history_{.job = job},
      reader_(loop) {}

void HistoryPublisher::refresh() {
  if (channels::steady_time() < due_ || std::exchange(reading_, true)) return;
  const auto at_end = std::make_shared<bool>();
  reader_.offload([this, at_end, sites = sites_()] { *at_end = read_batch(sites); },
                  [this, at_end] {
                    reading_ = false;
                    if (!*at_end) return refresh();
                    due_ = channels::steady_time() + period;
                    publish();
                  });
}

void HistoryPublisher::finish() {
  reader_.finish();
  for (const channels::Duration end = channels::steady_time() + longest_finish;
       channels::steady_time() < end;) {
    if (read_batch(sites_())) return publish();
  }
}

bool HistoryPublisher::read_batch(std::span<const std::string> sites) {
  const bool is_replaced = !log_.value().is_at_its_path() && log_->size() == offset_ && exists(path_);
  if (is_replaced) log_.emplace(path_, tensor::File::Mode::update);
  const std::uint64_t size = log_->size();
  if (is_replaced || size < offset_) {
    offset_ = 0;
    lines_ = {};
  }
  const std::string text = log_->read_some(offset_, std::min(size - offset_, log_batch_bytes));
  offset_ += text.size();
  for (const roles::events::Logged& logged : lines_.read(text)) history_.note(logged);
  changed_ = changed_ || !text.empty() || messages_.empty();
  if (offset_ < size || !changed_) return offset_ == size;
  messages_ = {{topics_.history(), roles::encode(history_), true}};
  roles::report_to_sites(history_, sites, [this](const std::string& site, const roles::History& own) {
    messages_.push_back({topics_.history(site), roles::encode(own), true});
  });
  return true;
}

void HistoryPublisher::publish() {
  if (!changed_ && !must_republish_) return;
  for (const channels::Mqtt::Message& message : messages_) mqtt_.publish(message);
  changed_ = must_republish_ = false;
}

}  // namespace fedring::aggregator
