// The messages of secure aggregation, in which a *collector* learns the sum of the *parties'* numbers and
// nothing else of them. It follows Bonawitz and others (2017). One *attempt* has three steps:
//
//   announce   Each party makes a new key pair, and signs its public key with its site's kit.
//   mask       Each party checks the *roster* of all announcements. It adds to its numbers a mask from a
//              seed of its own, and for each other party a mask on which the two agree, and which one of
//              them subtracts. It also splits its seed into shares, and seals one for each party.
//   unmask     Once all parties' masked numbers have come, each party opens its shares and releases them.
//              With enough shares, the collector removes the seeds' masks from the *masked sum*, in which
//              the pairs' masks have cancelled.
//
// The paper also shares each party's private key, so that a sum can be unmasked without a party that has
// dropped out. Here no private key is ever shared. If a party drops out before the last step, the others
// begin a new attempt with new keys, and the seeds of the old one are never released. So the collector can
// unmask a whole roster or nothing, and it cannot claim that a party has dropped out.
//
// Keys depend on the whole roster, so parties that were shown different rosters cannot open each other's
// shares. And a party releases its shares for only one set of contributions to a subject, such as a round. So
// the collector never gets two sums whose difference is a party's numbers.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "roles/protocol/basics.hpp"
#include "roles/protocol/pooled.hpp"

namespace fedring::roles::secure {

/// Counts up from the aggregator's incarnation.
using Attempt = Number<struct AttemptKind>;
using MaskKey = std::array<std::uint64_t, 4>;
using Words = std::vector<std::uint64_t>;

/// What a party says of its numbers, in the clear.
struct Description {
  std::string name;  ///< A realm for a round, and a trainer for `Run::sum`.
  std::string realm;
  std::uint64_t samples = 0;
  Magnitudes bounds;                            ///< No number of the delta is larger.
  std::map<std::string, Counts::Kind> metrics;  ///< The pooled metrics that the party has counts for.
  /// A hash of the numbers, under a key that only the site has. It is the same in each attempt.
  Bytes content;
  /// Another process may have been this party before, and may have released shares that this one knows
  /// nothing of.
  bool has_taken_over = false;
  Bytes public_key;
};

struct Announcement : Description {
  Bytes certificate;
  Bytes signature;
};

/// In order of name.
using Announcements = std::vector<Announcement>;

enum class Step : std::uint8_t { announce, mask, unmask };

/// From the collector. A party answers a repeated request as it did the first time.
struct Request {
  Step step = Step::announce;
  Attempt attempt;
  Announcements roster;       ///< To mask.
  std::vector<Bytes> shares;  ///< To unmask: what each party of the roster has sealed for this one.
};

struct Reply {
  Step step = Step::announce;
  Attempt attempt;
  std::optional<Announcement> announcement;
  /// By the roster. In `mask` they are sealed for each party, and in `unmask` they are of each party's seed.
  std::vector<Bytes> shares;
  Words words;  ///< The masked numbers, apart from tensors.
  std::optional<std::string> refusal;
  bool is_lost = false;  ///< The party no longer has this attempt's keys.
};

/// Gaussian noise, which follows from its key.
struct Noise {
  MaskKey key{};
  double deviation = 0;
};

/// How a site turns its delta into masked words.
struct Masking {
  Magnitudes factors;  ///< A number times its kind's factor, plus the noise, is rounded to a word.
  Noise noise;
  std::vector<MaskKey> added;
  std::vector<MaskKey> subtracted;
};

/// How a masked sum becomes the sites' mean delta.
struct Unmasking {
  Magnitudes factors;
  std::vector<MaskKey> seeds;  ///< One for each site.
  double learning_rate = 0;    ///< FedAvg's, for a site that makes the next model itself.
};

/// The bytes that a party signs.
std::string pack(const Description& description);

}  // namespace fedring::roles::secure
