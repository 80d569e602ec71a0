// A committer's connection to the aggregator. It turns what arrives into inputs for the machine, a model only
// once it is whole and checked.
#pragma once

#include <functional>

#include "channels/link.hpp"
#include "roles/trainer_io.hpp"

namespace fedring::trainer {

class Uplink {
 public:
  /// It may destroy the uplink.
  using Feed = std::function<void(const roles::trainer::Input&)>;

  Uplink(channels::Link link, tensor::Pool& pool, std::uint64_t model_bytes, Feed feed);
  Uplink(Uplink&&) = delete;

  void tell(const roles::trainer::Tell& tell);

 private:
  void listen();
  void download(const roles::Open& open, const tensor::Buffer& model, std::uint64_t offset);
  void deliver(const roles::trainer::Input& input) const;

  channels::Link link_;
  tensor::Pool& pool_;
  std::uint64_t model_bytes_;
  Feed feed_;
};

}  // namespace fedring::trainer
