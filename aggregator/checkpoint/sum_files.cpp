#include "aggregator/checkpoint/sum_files.hpp"

#include <fmt/core.h>

#include "diagnostics/format_version.hpp"
#include "roles/protocol/json_codec.hpp"
#include "tensor/files/file.hpp"

namespace fedring::roles::aggregator {
BOOST_DESCRIBE_STRUCT(SumRecord, (), (id, totals, trainers, hashes))
}  // namespace fedring::roles::aggregator

namespace fedring::aggregator {
namespace {

constexpr std::uint64_t sum_format_version = 1;
constexpr std::string_view sum_prefix = "round-";

}  // namespace

std::filesystem::path SumFiles::file_of(const roles::SumId& id) const {
  return folder_ / fmt::format("{}{}-sum-{}.json", sum_prefix, id.round.value, id.number + 1);
}

std::optional<roles::aggregator::SumRecord> SumFiles::find(const roles::SumId& id) const {
  const std::filesystem::path path = file_of(id);
  if (!exists(path)) return std::nullopt;
  try {
    const tensor::File file(path, tensor::File::Mode::read);
    roles::codec::Json json = roles::codec::parse(file.read_text(0, file.size()));
    std::uint64_t version = 0;
    roles::codec::read(json["version"], version);
    require_readable_version(path, version, sum_format_version);
    roles::aggregator::SumRecord sum;
    roles::codec::read(json, sum);
    roles::codec::require(!fault_in(sum.totals) && sum.hashes.size() == sum.trainers.size(), "a whole sum");
    if (sum.id != id || json["settings"] != roles::codec::write(settings_)) return std::nullopt;
    return sum;
  } catch (const ProtocolError& error) {
    throw InputError(fmt::format("{}: the sum is damaged: {}", path.string(), error.what()));
  }
}

void SumFiles::save(const roles::aggregator::SumRecord& sum) const {
  roles::codec::Json json = roles::codec::write(sum);
  json.update({{"version", sum_format_version}, {"settings", settings_}});
  tensor::make_folder(folder_);
  tensor::replace_file(file_of(sum.id), roles::codec::dump(json) + '\n');
}

void SumFiles::remove_from(roles::Round first) const {
  if (!exists(folder_)) return;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder_)) {
    const std::string name = path.filename();
    if (name.starts_with(sum_prefix) && std::strtoull(&name[sum_prefix.size()], nullptr, 10) >= first.value)
      remove(path);
  }
}

}  // namespace fedring::aggregator
