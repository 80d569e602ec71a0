// One party's side of a secure sum, which roles/protocol/secure.hpp describes. The party trusts nothing that
// the collector says.
#pragma once

#include <functional>

#include "roles/secure/terms.hpp"

namespace fedring::roles::secure {

/// What a party needs from its process. All must outlive the party.
struct Means {
  Primitives* primitives = nullptr;
  Credentials* credentials = nullptr;
  Releases* releases = nullptr;
};

class Party {
 public:
  struct Contribution {
    /// Names the sum. Parties accept each other only if their subjects are the same.
    std::string subject;
    Description
        description;  ///< Without its public key. Its content is any text that changes with the numbers.
    /// The numbers to mask. All parties must give equally many for one roster.
    std::function<Words(const Announcements&)> words;
  };

  Party(Means means, Terms terms, Contribution contribution);

  Reply answer(const Request& request);
  /// The keys for the party's tensors, once it has answered a request to mask. The factors are left to the
  /// caller.
  [[nodiscard]] const Masking& masking() const { return attempt_.masking; }

 private:
  struct AttemptState {
    Attempt number;
    Bytes secret;
    Announcement own;
    Bytes roster_hash;
    std::optional<Reply> masked;
    Masking masking;
    Bytes statement;
    Bytes own_share;
    std::vector<std::optional<Bytes>> opening_keys;  // By the roster, with none for this party.
  };

  void begin(Attempt attempt);
  std::optional<std::string> mask(const Announcements& roster, Reply& reply);
  std::optional<std::string> objection_to(const Announcements& roster);
  std::optional<std::string> unmask(const std::vector<Bytes>& sealed, Reply& reply);
  [[nodiscard]] std::string signed_text(const Description& description) const;

  Primitives& primitives_;
  Credentials& credentials_;
  Releases& releases_;
  Terms terms_;
  Contribution contribution_;
  AttemptState attempt_;
};

}  // namespace fedring::roles::secure
