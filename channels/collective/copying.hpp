// Wraps a collective for a member whose buffers are in the wrong place for it: on a GPU for TCP or shared
// memory, or on the host for NCCL. The buffers are copied to the right place and back.
#pragma once

#include "channels/collective/sequenced.hpp"

namespace fedring::channels {

class CopyingCollective final : public Sequenced {
 public:
  /// `inner` reduces in `place`, and can broadcast from the host. `engine` is the GPU's, and only the loop's
  /// offloaded work may use it.
  CopyingCollective(Loop& loop, std::unique_ptr<Collective> inner, tensor::Place place, tensor::Device& gpu,
                    std::shared_ptr<tensor::Engine> engine, std::size_t rank)
      : Sequenced(loop, rank),
        inner_(std::move(inner)),
        on_device_(place == tensor::Place::device),
        gpu_(gpu),
        engine_(std::move(engine)) {}
  ~CopyingCollective() override { cancel(); }

  Handle allreduce(const Reduction& reduction) override;
  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override;
  Handle all_to_all(const Shuffle& shuffle) override;
  Handle exchange(std::string record) override;
  void set_nccl_id(const std::string& id) override { inner_->set_nccl_id(id); }

 private:
  void copy(const tensor::Buffer& out, const tensor::Buffer& in, const tensor::Marker& ready, Callback done);
  void stop() override { inner_->cancel(); }

  std::unique_ptr<Collective> inner_;
  bool on_device_;
  tensor::Device& gpu_;
  std::shared_ptr<tensor::Engine> engine_;
};

}  // namespace fedring::channels
