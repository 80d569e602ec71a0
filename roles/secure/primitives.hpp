// What secure aggregation needs from outside its state machines. uplink/primitives.hpp has the real
// functions, and the simulator has stand-ins. Secrets and keys have 32 bytes.
#pragma once

#include "roles/protocol/secure.hpp"

namespace fedring::roles::secure {

class Primitives {
 public:
  virtual ~Primitives() = default;

  /// From the operating system's generator.
  virtual Bytes make_secret() = 0;
  virtual Bytes hash(const std::string& text) = 0;
  /// Gives an independent key for each `purpose`.
  virtual Bytes derive(const Bytes& secret, const std::string& purpose) = 0;
  virtual Bytes public_key_of(const Bytes& private_key) = 0;
  /// The secret that the holders of the two key pairs share. Empty if `public_key` is no key.
  virtual std::optional<Bytes> agree(const Bytes& private_key, const Bytes& public_key) = 0;

  /// A key may seal only one text.
  virtual Bytes seal(const Bytes& key, const Bytes& text) = 0;
  /// Empty unless `sealed` was made with that key.
  virtual std::optional<Bytes> open(const Bytes& key, const Bytes& sealed) = 0;

  /// Any `needed` of the shares give the secret, and fewer tell nothing of it.
  virtual std::vector<Bytes> split(const Bytes& secret, std::size_t needed, std::size_t count) = 0;
  /// `shares` has what some parties hold of several secrets, by the parties' places in `split`'s result.
  /// Returns the secrets, or nothing if the shares do not fit together.
  virtual std::vector<Bytes> join(const std::map<std::size_t, std::vector<Bytes>>& shares) = 0;

  virtual Words mask(const MaskKey& key, std::size_t count) = 0;
};

/// What only a site has: its kit.
class Credentials {
 public:
  virtual ~Credentials() = default;

  /// Fills in the certificate, and the signature of `text`.
  virtual void sign(Announcement& announcement, const std::string& text) = 0;
  /// Why the announcement's signature of `text` is not one of its realm's, worded to follow "its".
  virtual std::optional<std::string> objection_to(const Announcement& announcement,
                                                  const std::string& text) = 0;
  /// All of the site's trainers have the same.
  virtual Bytes site_secret() = 0;
};

/// What a site or the aggregator remembers of the sums that it has helped to unmask. A *subject* names a sum,
/// such as that of one round. A *statement* says whose numbers the sum has. Both are hashes.
class Releases {
 public:
  virtual ~Releases() = default;

  /// Records the statement for good. Returns false instead if the subject has another.
  virtual bool record(const Bytes& subject, const Bytes& statement) = 0;
};

}  // namespace fedring::roles::secure
