#include "uplink/audit.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "channels/runtime/loop.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "roles/monitoring/events.hpp"
#include "update/streaming.hpp"

namespace fedring::uplink {
namespace {

constexpr int format_version = 1;

tensor::LogFile open_log(const std::filesystem::path& out, const job::TrainerId& id) {
  try {
    return tensor::LogFile(out / "audit" / job::flat_realm(id.realm) /
                           (id.text().substr(id.realm.size() + 1) + ".jsonl"));
  } catch (const RunError& error) {
    throw InputError(fmt::format(
        "cannot open the audit log: {}; name another folder with --out or FEDRING_OUT", error.what()));
  }
}

std::set<std::string> metrics_in(const roles::Summary& summary) {
  std::set<std::string> names;
  for (const roles::Metrics* metrics : {&summary.metrics, &summary.evaluation.metrics}) {
    for (const auto& [name, value] : *metrics) names.insert(name);
  }
  for (const auto& [name, counts] : summary.evaluation.pooled) names.insert(name);
  return names;
}

}  // namespace

Audit::Audit(const std::filesystem::path& out, const job::Job& job, job::TrainerId id)
    : file_(open_log(out, id)), job_(job), id_(std::move(id)) {}

Audit::~Audit() {
  try {
    end(false);
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

void Audit::set_layout(const tensor::Layout& live) {
  for (std::uint64_t fragment = 1; fragment <= job_.fragments(); ++fragment) fragments_[fragment] = {};
  const update::FragmentRanges ranges = update::cut_into_fragments(live, job_.fragments());
  for (const auto& [spec, offset, bytes] : live.entries()) {
    for (const update::FragmentRange& part : update::parts_in(ranges, offset, bytes))
      fragments_[part.fragment].insert(spec.name);
  }
}

void Audit::begin(const roles::Upstream& message) {
  Upload next{.what = "first model"};
  if (const auto* begin_commit = std::get_if<roles::BeginCommit>(&message)) {
    next = {"commit", begin_commit->base_version.round, begin_commit->serial};
  } else if (const auto* commit = std::get_if<roles::Commit>(&message)) {
    next = {commit->base_version.closing ? "evaluation" : "commit", commit->base_version.round,
            commit->serial, commit->summary};
  }
  next.fragment = roles::upload_announced_by(message).value().base_version.fragment;
  if (upload_ && next.serial && upload_->serial == next.serial) {
    upload_->summary = std::move(next.summary);
    return;
  }
  end(false);
  write("sending", next);
  upload_ = std::move(next);
}

void Audit::add_slice(std::uint64_t offset, std::span<const std::byte> bytes) {
  upload_.value().dense_bytes += bytes.size();
  upload_.value().dense.add(offset, bytes);
}

void Audit::add_rows(std::span<const std::byte> bytes) {
  upload_.value().row_bytes += bytes.size();
  upload_.value().rows += tensor::hash(bytes);
}

void Audit::end(bool received) {
  if (const std::optional<Upload> upload = std::exchange(upload_, std::nullopt))
    write("sent", *upload, received);
}

void Audit::note_keys(roles::Round round, std::span<const std::byte> keys) {
  if (!keys.empty())
    write("sent", {.what = "keys", .round = round, .row_bytes = keys.size(), .rows = tensor::hash(keys)},
          false);
}

void Audit::note_sum(roles::Round round, const roles::Arrays& arrays) {
  Upload sum{.what = "sum", .round = round};
  for (const auto& [name, array] : arrays) {
    const auto bytes = std::as_bytes(std::span(array.values));
    sum.arrays.push_back(name);
    sum.row_bytes += bytes.size();
    sum.rows += tensor::hash(bytes);
  }
  write("sent", sum, false);
}

void Audit::write(const char* stage, const Upload& upload, std::optional<bool> received) {
  nlohmann::ordered_json line{
      {"stage", stage},           {"what", upload.what},
      {"job", job_.name},         {"round", upload.round.value},
      {"from", id_.text()},       {"time", job::in_seconds(channels::calendar_time())},
      {"version", format_version}};
  if (upload.fragment != 0) line["fragment"] = upload.fragment;
  if (received) {
    std::vector<std::string> names = upload.arrays;
    for (const job::TensorSpec& tensor : tensors_) {
      const bool stays = upload.what == "sum" || tensor.local() || (tensor.table && tensor.table->local) ||
                         (tensor.kind == "frozen" && upload.serial) ||
                         (upload.fragment != 0 && !fragments_.at(upload.fragment).contains(tensor.name));
      if (!stays && (tensor.table ? upload.row_bytes : upload.dense_bytes) > 0) names.push_back(tensor.name);
    }
    line.update({{"bytes", upload.dense_bytes + upload.row_bytes},
                 {"hash", roles::events::hash_text(upload.dense.value() + upload.rows)},
                 {"acknowledged", *received},
                 {"samples", upload.summary.samples()},
                 {"metrics", metrics_in(upload.summary)}});
    // Steps come so fast that the names would fill a disk, so their lines list the names only when those
    // change.
    if (std::exchange(named_[upload.what], names) != names || !job_.steps) line["tensors"] = names;
  }
  try {
    file_.append(line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  } catch (const RunError& error) {
    throw RunError(fmt::format("cannot write the audit log: {}", error.what()));
  }
}

}  // namespace fedring::uplink
