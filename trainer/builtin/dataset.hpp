// Labelled samples in memory, and which of them are a trainer's.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/job.hpp"

namespace fedring::builtin {

struct Dataset {
  std::size_t width = 0;
  std::vector<float> features;  ///< Row by row.
  std::vector<std::uint32_t> labels;
  std::vector<std::string> columns;  ///< The features' names, if the file has any.

  [[nodiscard]] std::size_t size() const { return labels.size(); }
  [[nodiscard]] std::uint64_t hash() const;
  [[nodiscard]] std::span<const float> row(std::size_t index) const {
    return std::span(features).subspan(index * width, width);
  }
};

/// Given a file's labels, picks the rows to keep.
using RowPicker = std::function<std::vector<std::uint32_t>(std::span<const std::uint32_t> labels)>;

std::vector<std::uint32_t> every_row(std::span<const std::uint32_t> labels);

struct TrainerData {
  Dataset train;
  std::optional<Dataset> test;
};

/// For a job with the mlp model. Throws InputError with the file, the place and the cause.
TrainerData load_data(const job::Job& job, const job::TrainerId& id);

}  // namespace fedring::builtin
