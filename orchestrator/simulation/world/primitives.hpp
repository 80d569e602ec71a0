// Stand-ins for the primitives of secure aggregation. They hide nothing, and fit together exactly when the
// real ones would, so a simulation runs the real parties and the real collector.
#pragma once

#include "orchestrator/simulation/world/world.hpp"
#include "roles/secure/primitives.hpp"

namespace fedring::simulation {

class SimulatedPrimitives final : public roles::secure::Primitives {
 public:
  using Bytes = roles::Bytes;

  Bytes make_secret() override { return hash(std::to_string(++secrets_)); }
  Bytes hash(const std::string& text) override {
    return {fmt::format("{:032x}", std::hash<std::string>()(text))};
  }
  Bytes derive(const Bytes& secret, const std::string& purpose) override {
    return hash(secret.value + purpose);
  }
  Bytes public_key_of(const Bytes& private_key) override { return private_key; }
  std::optional<Bytes> agree(const Bytes& own, const Bytes& other) override {
    return derive(std::min(own, other), std::max(own, other).value);
  }
  Bytes seal(const Bytes& key, const Bytes& text) override { return {key.value + text.value}; }
  std::optional<Bytes> open(const Bytes& key, const Bytes& sealed) override {
    return sealed.value.starts_with(key.value) ? std::optional(Bytes{sealed.value.substr(key.value.size())})
                                               : std::nullopt;
  }

  /// A share is the secret, and how many shares it takes.
  std::vector<Bytes> split(const Bytes& secret, std::size_t needed, std::size_t count) override {
    return {count, {secret.value + std::to_string(needed)}};
  }
  std::vector<Bytes> join(const std::map<std::size_t, std::vector<Bytes>>& shares) override {
    constexpr std::size_t secret_bytes = 32;
    std::vector<Bytes> secrets;
    for (const Bytes& share : shares.begin()->second) {
      if (shares.size() < std::stoul(share.value.substr(secret_bytes)))
        throw Violation("a seed was joined from too few shares");
      secrets.push_back({share.value.substr(0, secret_bytes)});
    }
    return secrets;
  }

  roles::secure::Words mask(const roles::secure::MaskKey& key, std::size_t count) override {
    roles::secure::Words words(count, key.back());
    return words;
  }

 private:
  std::uint64_t secrets_ = 0;
};

class SimulatedCredentials final : public roles::secure::Credentials {
 public:
  void sign(roles::secure::Announcement& announcement, const std::string& text) override {
    announcement.signature = {text};
  }
  std::optional<std::string> objection_to(const roles::secure::Announcement& announcement,
                                          const std::string& text) override {
    if (announcement.signature.value != text) throw Violation("two honest sites disagree on what they sum");
    return std::nullopt;
  }
  roles::Bytes site_secret() override { return {}; }
};

/// They outlast a process, as its disk does.
class SimulatedReleases final : public roles::secure::Releases {
 public:
  bool record(const roles::Bytes& subject, const roles::Bytes& statement) override {
    return forgets || released_.try_emplace(subject, statement).first->second == statement;
  }

  bool forgets = false;

 private:
  std::map<roles::Bytes, roles::Bytes> released_;
};

}  // namespace fedring::simulation
