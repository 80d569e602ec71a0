// A model's tensors by name, type, shape and kind, which is all that sites need to agree on.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "job/tables.hpp"

namespace fedring::job {

inline constexpr std::uint64_t most_parameters = std::uint64_t{1} << 36U;

/// With these two limits, the header of model.safetensors stays within that format's 100 MB.
inline constexpr std::size_t most_tensors = 500'000;
inline constexpr std::size_t most_bytes_of_names = 40'000'000;

struct TensorSpec {
  std::string name;
  std::string dtype = "F32";  ///< As safetensors names it.
  std::vector<std::uint64_t> shape;
  /// "parameter", "buffer", "frozen", "table" or "local". Of a local tensor, only the names leave the site.
  std::string kind = "parameter";
  std::vector<std::string> aliases;  ///< The other names of a tied tensor.
  std::optional<TableSpec> table;    ///< Set for a table. `shape` is then that of one row.
  /// The tensor's type in a file, if that is not `dtype`: "C64" for pairs of F32, or a float8 type for U8.
  std::optional<std::string> stored_as;
  /// If the tensor belongs to a PEFT adapter, its name in that adapter's file. Sites need not agree on it.
  std::optional<std::string> adapter_name;

  [[nodiscard]] bool local() const { return kind == "local"; }
  [[nodiscard]] std::uint64_t elements() const;
  bool operator==(const TensorSpec& other) const;
};

using Tensors = std::vector<TensorSpec>;

/// The texts that a library needs beside the tensors in order to load a model, by the name of their file.
using ConfigFiles = std::map<std::string, std::string>;
inline constexpr std::size_t most_bytes_of_config = std::size_t{256} << 10U;
std::size_t bytes_of(const ConfigFiles& files);

/// The tensors in model.init. A file cannot say of which kind each tensor is.
struct InitTensors {
  Tensors tensors;
  bool is_adapter = false;  ///< They are a PEFT adapter's. The model's other tensors come from a trainer.
};

/// The tensors of the job's built-in model, from the input to the output. None if the job names no model.
Tensors built_in_tensors(const Job& job);

/// Why these tensors cannot be a model. Empty if they can.
std::optional<std::string> fault_in(const Tensors& tensors);

/// Why these tensors cannot be the model of `trainer`, whose realm must be in `job`.
std::optional<std::string> fault_in(const Tensors& tensors, const Job& job, const TrainerId& trainer);

/// The size of the tensors that are neither frozen, local nor tables. `fault_in` has found nothing in
/// `tensors`.
std::uint64_t live_bytes(const Tensors& tensors);
bool has_ring_tables(const Tensors& tensors);

/// The first way in which `found` is not `expected`, naming the tensor. Order and local tensors do not
/// matter.
std::optional<std::string> difference(const Tensors& found, const Tensors& expected);

/// Like `difference`, for a trainer's tensors and the job's. The job may have been begun by release 0.1,
/// whose names kept the prefixes that DistributedDataParallel, Opacus and torch.compile add.
std::optional<std::string> difference_from_job(const Tensors& found, const Tensors& model);

/// Like `difference`, for a file that is to hold `model`. A file has no kinds and no tables. It may have a
/// tied tensor under any of that tensor's names, and may have the local tensors.
std::optional<std::string> difference_in_file(const Tensors& file, const Tensors& model);
std::optional<std::string> difference_in_init(const InitTensors& init, const Tensors& model);

}  // namespace fedring::job
