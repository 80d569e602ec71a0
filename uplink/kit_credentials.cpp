#include "uplink/kit_credentials.hpp"

#include <fmt/format.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "trust/kit.hpp"
#include "trust/signatures.hpp"

namespace fedring::uplink {
namespace {

using roles::secure::Announcement;

class KitCredentials final : public roles::secure::Credentials {
 public:
  KitCredentials(const job::Job& job, trust::Kit kit) : kit_(std::move(kit)) {
    const std::filesystem::path pins = kit_.folder / trust::Kit::pins_file;
    if (!exists(pins)) return;
    pins_ = trust::read_pins(pins);
    for (const std::string& realm : job.realms()) {
      if (realm != kit_.holder.realm && !pins_->contains(realm))
        throw InputError(fmt::format("{}: it lacks the job's realm {}; add that site's fingerprint",
                                     pins.string(), quote(realm)));
    }
  }

  void sign(Announcement& announcement, const std::string& text) override {
    reload();
    announcement.certificate = {trust::to_der(kit_.certificate)};
    announcement.signature = {trust::sign(kit_.key, text)};
  }

  std::optional<std::string> objection_to(const Announcement& announcement,
                                          const std::string& text) override {
    const trust::Certificate certificate = trust::certificate_in_der(announcement.certificate.value);
    const job::Principal expected{kit_.holder.federation, job::Principal::Kind::site, announcement.realm};
    if (!certificate || trust::holder_of(*certificate) != expected) return "certificate is not that site's";
    if (const auto objection = trust::objection(certificate, kit_.authorities, kit_.revocations))
      return "certificate " + *objection;
    const trust::Key key = trust::public_key_of(certificate);
    if (pins_ && trust::fingerprint_of(key) != pin_of(announcement.realm))
      return "key is not the one in pins.txt";
    if (!trust::is_signed(key, text, announcement.signature.value))
      return "signature is not for this job, round, model and attempt";
    return std::nullopt;
  }

  roles::Bytes site_secret() override { return {trust::secret_of(kit_.key)}; }

 private:
  [[nodiscard]] std::string pin_of(const std::string& realm) const {
    return realm == kit_.holder.realm ? trust::fingerprint_of(kit_.key) : pins_.value().at(realm);
  }

  // A kit that is being replaced cannot be loaded, and the last one serves meanwhile.
  void reload() {
    const std::string stamp = trust::Kit::stamp_of(kit_.folder);
    try {
      if (stamp != stamp_) kit_ = trust::Kit::load(kit_.folder);
      stamp_ = stamp;
    } catch (const InputError&) {
      stamp_.clear();
    }
  }

  trust::Kit kit_;
  std::string stamp_;
  std::optional<std::map<std::string, std::string>> pins_;
};

}  // namespace

std::unique_ptr<roles::secure::Credentials> credentials_of(const job::Job& job,
                                                           const channels::Network& network) {
  return job.privacy.threshold ? std::make_unique<KitCredentials>(job, *network.kit()) : nullptr;
}

}  // namespace fedring::uplink
