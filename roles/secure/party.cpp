#include "roles/secure/party.hpp"

#include <fmt/format.h>

#include "diagnostics/wording.hpp"

namespace fedring::roles::secure {

Party::Party(Means means, Terms terms, Contribution contribution)
    : primitives_(*means.primitives),
      credentials_(*means.credentials),
      releases_(*means.releases),
      terms_(std::move(terms)),
      contribution_(std::move(contribution)) {
  Bytes& content = contribution_.description.content;
  content = primitives_.derive(credentials_.site_secret(),
                               "content " + primitives_.hash(contribution_.subject + content.value).value);
}

Reply Party::answer(const Request& request) {
  if (request.step == Step::announce && request.attempt != attempt_.number) begin(request.attempt);
  Reply reply{request.step, request.attempt};
  std::optional<std::string> refusal;
  if (!request.attempt || request.attempt != attempt_.number) {
    reply.is_lost = true;
  } else if (request.step == Step::announce) {
    reply.announcement = attempt_.own;
  } else {
    refusal = request.step == Step::mask ? mask(request.roster, reply) : unmask(request.shares, reply);
  }
  return refusal ? Reply{.step = request.step, .attempt = request.attempt, .refusal = refusal} : reply;
}

void Party::begin(Attempt attempt) {
  attempt_ = {attempt, primitives_.make_secret(), {contribution_.description}};
  attempt_.own.public_key = primitives_.public_key_of(primitives_.derive(attempt_.secret, "private key"));
  credentials_.sign(attempt_.own, signed_text(attempt_.own));
}

std::string Party::signed_text(const Description& description) const {
  return fmt::format("fedring secure sum\n{}\nthreshold {} of {}\nattempt {}\n{}", contribution_.subject,
                     terms_.threshold, fmt::join(terms_.realms, " "), attempt_.number.value,
                     pack(description));
}

std::optional<std::string> Party::objection_to(const Announcements& roster) {
  if (auto objection = terms_.objection_to(roster)) return objection;
  const auto own = std::ranges::find(roster, attempt_.own.name, &Announcement::name);
  if (own == roster.end() || pack(*own) != pack(attempt_.own))
    return "the roster lacks this party's announcement";
  for (const Announcement& each : roster) {
    if ((each.samples > 0) != (own->samples > 0)) return "only some of the roster's sites have a delta";
    if (&each == &*own) continue;
    if (const auto objection = credentials_.objection_to(each, signed_text(each)))
      return fmt::format("the roster has {}, and its {}", each.name, *objection);
  }
  return std::nullopt;
}

// Two rosters in one attempt would put two contents under the seed's mask.
std::optional<std::string> Party::mask(const Announcements& roster, Reply& reply) {
  std::string text;
  for (const Announcement& each : roster) text += primitives_.hash(signed_text(each)).value;
  const Bytes roster_hash = primitives_.hash(text);
  if (attempt_.masked && roster_hash != attempt_.roster_hash)
    return "it was shown another roster in this attempt";
  if (attempt_.masked) {
    reply = *attempt_.masked;
    return std::nullopt;
  }
  if (auto objection = objection_to(roster)) return objection;

  AttemptState next{attempt_.number, attempt_.secret, attempt_.own, roster_hash};
  const Bytes seed = primitives_.derive(next.secret, "seed");
  const Bytes private_key = primitives_.derive(next.secret, "private key");
  next.statement = primitives_.hash(statement_of(roster));
  next.masking = {.noise = {key_in(primitives_.derive(next.secret, "noise"))}, .added = {key_in(seed)}};
  reply.shares = primitives_.split(seed, terms_.shares_needed(roster), roster.size());
  for (std::size_t place = 0; place < roster.size(); ++place) {
    const std::string& peer = roster[place].name;
    std::optional<Bytes>& opening_key = next.opening_keys.emplace_back();
    if (peer == next.own.name) {
      next.own_share = std::exchange(reply.shares[place], {});
      continue;
    }
    const std::optional<Bytes> shared = primitives_.agree(private_key, roster[place].public_key);
    if (!shared) return fmt::format("the roster has {}, and its public key is no key", peer);
    const auto key_for = [&](const std::string& purpose) {
      return primitives_.derive(*shared, roster_hash.value + purpose);
    };
    (next.own.name < peer ? next.masking.added : next.masking.subtracted).push_back(key_in(key_for("mask")));
    reply.shares[place] = primitives_.seal(key_for("share for " + peer), reply.shares[place]);
    opening_key = key_for("share for " + next.own.name);
  }

  reply.words = contribution_.words(roster);
  for (const MaskKey& key : next.masking.added)
    terms_.add(reply.words, primitives_.mask(key, reply.words.size()));
  for (const MaskKey& key : next.masking.subtracted)
    terms_.add(reply.words, primitives_.mask(key, reply.words.size()), true);
  next.masked = reply;
  attempt_ = std::move(next);
  return std::nullopt;
}

std::optional<std::string> Party::unmask(const std::vector<Bytes>& sealed, Reply& reply) {
  if (!attempt_.masked || sealed.size() != attempt_.opening_keys.size())
    return "it is asked to unmask another roster than it has masked for";
  for (std::size_t place = 0; place < sealed.size(); ++place) {
    const std::optional<Bytes>& key = attempt_.opening_keys[place];
    const std::optional<Bytes> share = key ? primitives_.open(*key, sealed[place]) : attempt_.own_share;
    if (!share) return "a share is from another roster or attempt";
    reply.shares.push_back(*share);
  }
  if (releases_.record(primitives_.hash(contribution_.subject), attempt_.statement)) return std::nullopt;
  return "it has helped to unmask another sum for this round, and the difference of the two could give a "
         "site away";
}

}  // namespace fedring::roles::secure
