// A committer's connection to the aggregator. It turns what arrives into inputs for the machine, a model only
// once it is whole and checked. A transfer whose link drops carries on over the next one.
#pragma once

#include <functional>
#include <optional>

#include "channels/link.hpp"
#include "roles/trainer_io.hpp"

namespace fedring::trainer {

class Uplink {
 public:
  using Feed = std::function<void(const roles::trainer::Input&)>;

  Uplink(tensor::Pool& pool, std::uint64_t model_bytes, Feed feed)
      : pool_(pool), model_bytes_(model_bytes), feed_(std::move(feed)) {}
  Uplink(Uplink&&) = delete;

  /// Replaces the link.
  void connect(channels::Link link);
  void tell(roles::trainer::Tell tell);
  void hang_up();

 private:
  struct Download {
    roles::Unfinished progress;
    tensor::Buffer model;
  };

  void listen();
  void begin_download(const roles::Open& open);
  void continue_download(const roles::Open& open, channels::Duration began);

  tensor::Pool& pool_;
  std::uint64_t model_bytes_;
  Feed feed_;
  std::optional<channels::Link> link_;
  std::optional<Download> download_;
  std::optional<roles::Unfinished> upload_;  // What the aggregator says that it has.
};

}  // namespace fedring::trainer
