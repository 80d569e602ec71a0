// A committer's connection to the aggregator. It turns what arrives into inputs for the machine, a model only
// once it is whole and checked. A transfer whose link drops carries on over the next one.
#pragma once

#include <optional>

#include "channels/link.hpp"
#include "trainer/workshop.hpp"

namespace fedring::trainer {

class Uplink {
 public:
  explicit Uplink(Workshop& shop) : shop_(shop) {}
  Uplink(Uplink&&) = delete;

  /// Replaces the link.
  void connect(channels::Link link);
  void tell(roles::trainer::Tell tell);
  void hang_up();

 private:
  using Downloaded = std::function<void(const tensor::Buffer&)>;

  struct Download {
    roles::Unfinished progress;
    tensor::Buffer data;
  };

  void upload(std::uint64_t round, const tensor::Weights& tensors, std::uint64_t from);
  /// The callback, made to do nothing once the link has been replaced.
  [[nodiscard]] channels::Callback on_this_link(channels::Callback callback) const;
  void listen();
  void receive(const roles::FrozenPart& part);
  void receive(const roles::Open& open);
  void download(const roles::Unfinished& start, tensor::Pool& pool, std::uint64_t bytes,
                const Downloaded& downloaded);
  void continue_download(const Downloaded& downloaded);

  Workshop& shop_;
  std::optional<channels::Link> link_;
  std::shared_ptr<bool> link_alive_;
  std::optional<Download> download_;
  std::optional<roles::Unfinished> upload_;  // What the aggregator says that it has.
};

}  // namespace fedring::trainer
