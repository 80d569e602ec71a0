// Keeps the history topic up to date. The publisher reads the event log on a thread of its own, so an
// aggregator that resumes a long job publishes the whole history too, and no round waits for that.
#pragma once

#include "aggregator/monitoring/sites.hpp"
#include "channels/mqtt/mqtt.hpp"
#include "roles/monitoring/history.hpp"
#include "roles/protocol/topics.hpp"
#include "tensor/files/file.hpp"

namespace fedring::aggregator {

class HistoryPublisher {
 public:
  HistoryPublisher(channels::Loop& loop, const std::string& job, const std::filesystem::path& log,
                   channels::Mqtt& mqtt, Sites sites);

  /// Reads the log's new lines and publishes the history, unless the last refresh was a moment ago.
  void refresh();
  /// Has the history published again, since a broker that was restarted has forgotten it.
  void connected() { must_republish_ = true; }
  /// A last, blocking refresh, for when the loop has stopped. It gives up if too much of the log is unread.
  void finish();

 private:
  /// Reads a bounded part of the log, and returns whether the end was reached.
  bool read_batch(std::span<const std::string> sites);
  void publish();

  roles::Topics topics_;
  channels::Mqtt& mqtt_;
  Sites sites_;
  bool reading_ = false;
  bool must_republish_ = false;
  channels::Duration due_{};

  // While `reading_` is true, only the thread of `reader_` may touch these members.
  std::filesystem::path path_;
  std::optional<tensor::File> log_;
  std::uint64_t offset_ = 0;
  roles::events::LineReader lines_;
  roles::History history_;
  bool changed_ = false;
  std::vector<channels::Mqtt::Message> messages_;

  channels::WorkerThread reader_;
};

}  // namespace fedring::aggregator
