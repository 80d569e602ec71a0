#include "trainer/builtin/dataset.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "trainer/builtin/csv.hpp"
#include "trainer/builtin/idx.hpp"
#include "trainer/builtin/split.hpp"

namespace fedring::builtin {
namespace {

using Labels = std::span<const std::uint32_t>;

Dataset subset(Dataset all, const std::vector<std::uint32_t>& rows) {
  if (rows.size() == all.size()) return all;
  Dataset part{.width = all.width, .columns = all.columns};
  for (const std::uint32_t row : rows) {
    part.features.insert(part.features.end(), all.row(row).begin(), all.row(row).end());
    part.labels.push_back(all.labels[row]);
  }
  return part;
}

}  // namespace

std::uint64_t Dataset::hash() const {
  const std::array parts{tensor::hash(std::as_bytes(std::span(features))),
                         tensor::hash(std::as_bytes(std::span(labels)))};
  return tensor::hash(std::as_bytes(std::span(parts)));
}

std::vector<std::uint32_t> every_row(Labels labels) {
  std::vector<std::uint32_t> rows(labels.size());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

TrainerData load_data(const job::Job& job, const job::TrainerId& id) {
  const job::Data& data = job.data.value();
  const auto& mlp = std::get<job::Mlp>(job.model);
  const auto load = [&](const job::Source& source, const std::vector<std::string>& order,
                        const RowPicker& pick) {
    const std::filesystem::path path = job.locate(source.samples, id);
    if (source.idx_labels) return read_idx(path, job.locate(*source.idx_labels, id), mlp, pick);
    Dataset all = read_csv(path, {mlp, data.label, data.features, order});
    const std::vector<std::uint32_t> rows = pick(all.labels);
    return subset(std::move(all), rows);
  };

  RowPicker pick_train = every_row;
  RowPicker pick_test = every_row;
  const std::vector<job::TrainerId> trainers = job.expected_trainers();
  const auto position = static_cast<std::size_t>(std::ranges::find(trainers, id) - trainers.begin());
  if (data.split) {
    // The expected trainers share all of the data. A further trainer can only repeat one of their shares.
    const bool extra = position == trainers.size();
    const Share share{extra ? id.index % trainers.size() : position, trainers.size()};
    if (extra)
      log::warning("{} has no share of the split data, so it repeats that of {}", id.text(),
                   trainers[share.index].text());
    pick_train = [&, share](Labels labels) { return split(labels, *data.split, share, job.seed); };
    pick_test = [&, share, extra](Labels labels) {
      return extra ? std::vector<std::uint32_t>{} : split(labels, {}, share, job.seed);
    };
  }

  TrainerData loaded{load(data.train, {}, pick_train)};
  if (data.test) loaded.test = load(*data.test, loaded.train.columns, pick_test);
  log::write(loaded.train.size() == 0 ? log::Level::warning : log::Level::info,
             fmt::format("{} has {}", id.text(), counted(loaded.train.size(), "training sample")));
  return loaded;
}

}  // namespace fedring::builtin
