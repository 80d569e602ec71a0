// A site's own record of what has left it through this process. An upload has one line before its first byte
// goes, and one that says what went, so a process that is killed in between still leaves a trace.
#pragma once

#include "job/tensors.hpp"
#include "roles/protocol/messages.hpp"
#include "tensor/files/log_file.hpp"
#include "tensor/hash.hpp"

namespace fedring::uplink {

/// If a line cannot be written, a RunError keeps its upload from beginning.
class Audit {
 public:
  /// Appends to a file below `out`. Throws InputError.
  Audit(const std::filesystem::path& out, const job::Job& job, job::TrainerId id);
  Audit(Audit&&) = delete;
  ~Audit();

  /// The model's, before the first upload.
  void set_tensors(job::Tensors tensors) { tensors_ = std::move(tensors); }

  /// Before the message is sent. A pledge and its commit are one upload.
  void begin(const roles::Upstream& message);
  /// These are told of bytes just before the connection gets them.
  void add_slice(std::uint64_t offset, std::span<const std::byte> bytes);
  void add_rows(std::span<const std::byte> bytes);
  /// `received` is whether the aggregator has said that it has all of it.
  void end(bool received);

  /// A lookup sends the aggregator a table's keys.
  void note_keys(roles::Round round, std::span<const std::byte> keys);

 private:
  struct Upload {
    std::string what;
    roles::Round round;
    roles::CommitSerial serial;
    roles::Summary summary;
    std::uint64_t dense_bytes = 0;
    tensor::Digest dense;
    std::uint64_t row_bytes = 0;
    std::uint64_t rows = 0;  // The sum of the parts' hashes.
  };

  void write(const char* stage, const Upload& upload, std::optional<bool> received = {});

  tensor::LogFile file_;
  const job::Job& job_;
  job::TrainerId id_;
  job::Tensors tensors_;
  std::optional<Upload> upload_;
  std::map<std::string, std::vector<std::string>> named_;  // In the last line of each kind.
};

}  // namespace fedring::uplink
