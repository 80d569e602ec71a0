// The audit log: a site's own record of what has left the site through this process.
//
// An upload gets one line before its first byte is sent, and a second line that says what was sent. So a
// process that is killed in between still leaves a trace.
#pragma once

#include <set>

#include "job/tensors.hpp"
#include "roles/protocol/messages.hpp"
#include "tensor/files/log_file.hpp"
#include "tensor/hash.hpp"
#include "tensor/layout.hpp"

namespace fedring::uplink {

/// If a line cannot be written, a RunError keeps its upload from beginning.
class Audit {
 public:
  /// Appends to a file below `out`. Throws InputError.
  Audit(const std::filesystem::path& out, const job::Job& job, job::TrainerId id);
  Audit(Audit&&) = delete;
  ~Audit();

  /// Gives the model's tensors. It is called before the first upload.
  void set_tensors(job::Tensors tensors) { tensors_ = std::move(tensors); }
  /// Tells a streaming job's log which tensors each fragment holds. It is called before the first upload.
  void set_layout(const tensor::Layout& live);

  /// Is called before the message that announces an upload is sent. A BeginCommit and the Commit with its
  /// serial are one upload.
  void begin(const roles::Upstream& message);
  /// `add_slice` and `add_rows` are told of bytes just before the connection gets them.
  void add_slice(std::uint64_t offset, std::span<const std::byte> bytes);
  void add_rows(std::span<const std::byte> bytes);
  /// `received` is whether the aggregator has said that it has the whole upload.
  void end(bool received);

  /// Records a lookup, which sends a table's keys to the aggregator.
  void note_keys(roles::Round round, std::span<const std::byte> keys);
  /// Records that these arrays are about to be sent for a sum.
  void note_sum(roles::Round round, const roles::Arrays& arrays);

 private:
  struct Upload {
    std::string what;
    roles::Round round;
    roles::CommitSerial serial;
    roles::Summary summary;
    std::uint64_t dense_bytes = 0;
    tensor::Digest dense;
    std::uint64_t row_bytes = 0;
    std::uint64_t rows = 0;           // The sum of the parts' hashes.
    std::vector<std::string> arrays;  // The names, for a sum.
    std::uint64_t fragment = 0;       // Zero for the whole model.
  };

  void write(const char* stage, const Upload& upload, std::optional<bool> received = {});

  tensor::LogFile file_;
  const job::Job& job_;
  job::TrainerId id_;
  job::Tensors tensors_;
  std::map<std::uint64_t, std::set<std::string>> fragments_;  // The tensors that each has a part of.
  std::optional<Upload> upload_;
  std::map<std::string, std::vector<std::string>> named_;  // The tensors in the last upload of each kind.
};

}  // namespace fedring::uplink
