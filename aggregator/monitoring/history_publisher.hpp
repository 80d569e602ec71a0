// Keeps the history topic up to date. It reads the event log on a thread of its own, so an aggregator that
// resumes a long job tells its whole history too, and no round waits for that.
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

  /// Reads and publishes what is new, unless it has just done so.
  void refresh();
  /// A broker that was restarted has forgotten it.
  void connected() { owed_ = true; }
  /// The same at once, when the loop has stopped. It gives up on a log that it is far behind.
  void finish();

 private:
  /// Reads a bounded part of the log, and says whether that was all.
  bool read_on(std::span<const std::string> sites);
  void publish();

  roles::Topics topics_;
  channels::Mqtt& mqtt_;
  Sites sites_;
  bool reading_ = false;
  bool owed_ = false;
  channels::Duration due_{};

  // While it is reading, these are the reader's.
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
