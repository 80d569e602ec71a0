#include "trust/kit.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "trust/pem.hpp"
#include "trust/versioned_json.hpp"

namespace fedring::trust {
namespace {

namespace fs = std::filesystem;

constexpr int kit_version = 1;

}  // namespace

Kit Kit::load(const fs::path& folder) {
  if (std::error_code ignored; !fs::exists(folder / description_file, ignored)) {
    throw InputError(
        fmt::format("{}: it is not a kit, as it has no {}; name one of the folders that fedring provision "
                    "made, such as sites/REALM",
                    folder.string(), description_file));
  }
  Kit kit{.folder = folder,
          .authorities = read_certificates(folder / authorities_file),
          .revocations = read_revocations(folder / revocations_file),
          .revoked_holders = read_revoked_holders(folder / revocations_file),
          .certificate = read_certificates(folder / certificate_file).front(),
          .key = read_key(folder / key_file)};
  read_versioned(folder / description_file, kit_version, [&](const nlohmann::json& description) {
    kit.broker = job::parse_broker_url(description.at("broker").get<std::string>());
  });
  const std::string name = (folder / certificate_file).string();
  const std::optional<job::Principal> holder = holder_of(*kit.certificate);
  if (!holder) {
    throw InputError(fmt::format("{}: it is for {}, and not from fedring provision", name,
                                 quote(common_name(*kit.certificate))));
  }
  kit.holder = *holder;
  if (!is_same_key(kit.key, public_key_of(kit.certificate)))
    throw InputError(fmt::format("{}: it is not the certificate of the {} beside it", name, key_file));
  return kit;
}

std::string Kit::stamp_of(const fs::path& folder) {
  std::string stamp;
  for (const char* name : {authorities_file, revocations_file, certificate_file, key_file}) {
    struct stat facts{};
    ::stat((folder / name).c_str(), &facts);
    stamp +=
        fmt::format("{} {} {}.{} ", facts.st_ino, facts.st_size, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec);
  }
  return stamp;
}

void Kit::describe(const fs::path& folder, const job::Broker& broker) {
  write_versioned(folder / description_file, kit_version, {{"broker", broker.url()}});
}

void Kit::require_valid() const {
  if (const auto cause = objection(certificate, authorities, revocations)) {
    throw InputError(fmt::format("{}: the certificate {}; get a new one with fedring provision --renew {}",
                                 (folder / certificate_file).string(), *cause, holder.folder().string()));
  }
}

}  // namespace fedring::trust
