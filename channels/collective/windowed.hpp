// Lets a collective work on buffers that it cannot take as they are: on a GPU for TCP or shared memory, on
// the host for NCCL, or in a 16-bit type that is to be summed in fp32.
//
// Such a buffer goes through the collective a window at a time. Each window is copied in, reduced or
// broadcast, and copied back. Two windows are under way at once, so one is copied while the other travels.
//
// All members must cut a reduction alike. So if only some of them have buffers on a GPU, all use windows.
#pragma once

#include "channels/collective/sequenced.hpp"

namespace fedring::channels {

class WindowedCollective final : public Sequenced {
 public:
  /// The memory and the engines for windows. They last from view to view, and only the loop's offloaded work
  /// may use them.
  class Copier {
   public:
    /// `gpu` may be null.
    explicit Copier(const std::shared_ptr<tensor::Device>& gpu);

    tensor::Buffer take_window(tensor::Place place, std::size_t bytes);
    /// Converts between the types, once the GPU has passed `ready`. Returns when the copy is done.
    void copy(const tensor::Buffer& out, Dtype out_type, const tensor::Buffer& in, Dtype in_type,
              const tensor::Marker& ready = {});

   private:
    std::shared_ptr<tensor::Device> device_;
    std::unique_ptr<tensor::Engine> engine_ = device_->engine();
    std::unique_ptr<tensor::Engine> host_engine_ = tensor::open_host()->engine();
  };

  struct Options {
    tensor::Place place = tensor::Place::host;  ///< Where the inner collective needs its buffers.
    std::size_t rank = 0;
    bool has_gpu_buffers = false;  ///< Whether this member ever passes any.
    /// The next view may do without the GPU. So a window that cannot be allocated or copied fails only this
    /// collective. Otherwise the error comes out of the loop.
    bool may_fall_back = false;
  };

  WindowedCollective(Loop& loop, std::unique_ptr<Collective> inner, std::shared_ptr<Copier> copier,
                     const Options& options);
  ~WindowedCollective() override { cancel(); }

  Handle allreduce(const Reduction& reduction) override;
  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override;
  Handle all_to_all(const Shuffle& shuffle) override;
  Handle exchange(std::string record) override;
  void set_nccl_id(const std::string& id) override { inner_->set_nccl_id(id); }

 private:
  /// One operation on a buffer of `bytes`.
  struct Windows {
    std::size_t bytes = 0;
    std::size_t step = tensor::window_bytes;  // How much of the buffer fits in a window.
    std::function<void(std::size_t offset, const Callback& done)> move;
    std::size_t started = 0;
    std::size_t finished = 0;
  };

  [[nodiscard]] bool is_in_place(const tensor::Buffer& buffer) const {
    return buffer.empty() || buffer.on_device() == (place_ == tensor::Place::device);
  }
  Handle pass_on(const std::function<Handle()>& start);
  void begin(const Windows& windows);
  void start_window(const std::shared_ptr<Windows>& windows);
  void reduce_window(const Reduction& part, Dtype type, const Callback& done);
  void broadcast_window(const tensor::Buffer& part, std::size_t source, const Callback& done);
  void copy_then(Callback copy, Callback next);
  void stop() override { inner_->cancel(); }

  std::unique_ptr<Collective> inner_;
  tensor::Place place_;
  bool may_fall_back_;
  std::shared_ptr<Copier> copier_;
  bool is_mixed_ = false;  // Known once the first operation is over, which the constructor queues.
};

}  // namespace fedring::channels
