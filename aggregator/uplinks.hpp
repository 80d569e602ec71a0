// The aggregator's tensor connections. It turns what arrives on them into inputs for the machine, each with
// its tensors whole and checked, so the machine never sees part of a commit. A transfer whose link drops
// carries on from its last whole chunk when the same committer comes back.
#pragma once

#include <functional>
#include <map>

#include "aggregator/staging.hpp"
#include "channels/port.hpp"
#include "roles/aggregator_io.hpp"
#include "tensor/weights.hpp"

namespace fedring::aggregator {

class Uplinks {
 public:
  using LinkId = roles::aggregator::LinkId;
  using Feed = std::function<void(const roles::aggregator::Input&)>;

  Uplinks(channels::Loop& loop, const channels::Port::Options& options, tensor::Pool& pool,
          const std::filesystem::path& staging_folder, Feed feed);

  [[nodiscard]] const channels::Port& port() const { return port_; }
  void set_layout(tensor::WeightsLayout layout) { layout_ = std::move(layout); }

  void tell(const roles::aggregator::Tell& tell);
  void hang_up(LinkId id) { links_.erase(id); }

  /// The bytes since the last call.
  roles::events::Traffic take_traffic();

 private:
  struct Upload;
  struct Connection {
    channels::Link link;
    roles::Hello hello;
  };

  void greet(channels::Link link, std::string_view message);
  void listen(LinkId id);
  [[nodiscard]] std::shared_ptr<Upload> unfinished_of(const roles::Hello& sender,
                                                      const roles::Basis& basis) const;
  void begin_upload(LinkId id, roles::Upstream message);
  void continue_upload(const std::shared_ptr<Upload>& upload);
  void inspect(Upload& upload, const tensor::Buffer& chunk) const;
  void open_round(Connection& connection, roles::Open open, const roles::Payload& model);

  channels::Loop& loop_;
  tensor::Pool& pool_;
  Staging staging_;
  Feed feed_;
  tensor::WeightsLayout layout_;
  channels::ByteCounts counts_;
  LinkId last_id_;
  std::map<LinkId, Connection> links_;
  std::map<job::TrainerId, std::shared_ptr<Upload>> unfinished_;  // Commits of the open round.
  roles::Basis open_;
  channels::Port port_;
};

}  // namespace fedring::aggregator
