// One member's end of a ring. An operation makes real laps over simulated connections, so a death cuts it
// short for some members and not for others, as it does on a real ring.
#pragma once

#include <deque>
#include <variant>

#include "channels/runtime/cancellation_guard.hpp"
#include "orchestrator/simulation/processes/simulated_rows.hpp"

namespace fedring::simulation {

class SimulatedRing {
 public:
  /// A broadcast of any kind of tensors.
  struct Share {
    roles::Rank source;
    decltype(roles::trainer::Transferred::outcome) tensors;
  };
  using Operation = std::variant<roles::trainer::ExchangeState, Share, Term, RowMove>;
  /// The members' operations by rank, filled in as the token goes round the ring.
  using Token = std::shared_ptr<std::vector<std::optional<Operation>>>;

  /// A connection from the member before, and what has come over it.
  struct Inbound {
    Socket socket;
    std::deque<Token> tokens;
    bool closed = false;
  };
  SimulatedRing(Environment& env, ProcessRef process, roles::trainer::FormRing form,
                roles::trainer::Feed feed);
  SimulatedRing(SimulatedRing&&) = delete;

  [[nodiscard]] roles::ViewNumber view() const { return form_.view.number; }
  [[nodiscard]] roles::Rank rank() const { return form_.rank; }
  void begin(Operation operation);
  /// Carries on with whatever has arrived.
  void proceed();
  void connect(std::shared_ptr<Inbound> previous);
  void set_nccl_id(const std::string& id);

 private:
  [[nodiscard]] std::size_t size() const { return form_.view.members.size(); }
  [[nodiscard]] roles::Rank neighbour(std::size_t hops) const { return {(form_.rank.value + hops) % size()}; }
  void add_own(const Token& token);
  void pass_on(const Token& token);
  void finish(const Token& token);
  void fail(roles::Rank peer, const char* cause);
  void report(roles::trainer::Input input);

  Environment& env_;
  ProcessRef process_;
  roles::trainer::FormRing form_;
  roles::trainer::Feed feed_;
  std::optional<Socket> next_;
  std::function<void(const Token&)> deliver_;  // Runs in the next member.
  std::shared_ptr<Inbound> previous_;
  std::optional<roles::trainer::RingBroke> failure_;
  channels::CancellationGuard alive_;

  bool has_nccl_id_;  // On NCCL, tensors wait for the id.
  std::optional<Operation> operation_;
  std::uint64_t count_ = 0;
  std::size_t place_ = 0;  // Hops from where the operation starts.
  bool added_ = false;
};

}  // namespace fedring::simulation
