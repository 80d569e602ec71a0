#include "aggregator/checkpoint/privacy_ledger.hpp"

#include "tensor/files/file.hpp"
#include "trust/versioned_json.hpp"

namespace fedring::aggregator {
namespace {

constexpr const char* ledger_name = "privacy.json";
constexpr int ledger_version = 1;

}  // namespace

job::Spending read_spending(const std::filesystem::path& out, bool has_trained) {
  job::Spending spending;
  if (!has_trained && !exists(out / ledger_name)) return spending;
  trust::read_versioned(out / ledger_name, ledger_version, [&](const nlohmann::json& ledger) {
    spending = {ledger.at("sums").get<std::uint64_t>(), ledger.at("rho").get<double>()};
  });
  return spending;
}

void write_spending(const std::filesystem::path& out, const job::Spending& spending) {
  const nlohmann::json ledger{{"version", ledger_version}, {"sums", spending.sums}, {"rho", spending.rho}};
  tensor::replace_file(out / ledger_name, ledger.dump(2) + '\n');
}

}  // namespace fedring::aggregator
