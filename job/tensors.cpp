#include "job/tensors.hpp"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

constexpr std::array dtypes{"F64", "F32", "F16", "BF16", "I64", "I32", "I16",
                            "I8",  "U64", "U32", "U16",  "U8",  "BOOL"};
constexpr std::array shared_kinds{"parameter", "buffer", "frozen"};
constexpr std::array float8_types{"F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"};
constexpr std::array wrappers{"module.", "_module.", "_orig_mod."};

bool has_known_type(const TensorSpec& tensor) {
  if (!tensor.stored_as) return std::ranges::count(dtypes, tensor.dtype) > 0;
  if (tensor.stored_as == "C64")
    return tensor.dtype == "F32" && !tensor.shape.empty() && tensor.shape.back() == 2;
  return tensor.dtype == "U8" && std::ranges::count(float8_types, *tensor.stored_as) > 0;
}

std::string without_wrappers(const std::string& name) {
  std::string bare;
  for (std::size_t begin = 0, end = 0; begin < name.size(); begin = end) {
    end = std::min(name.find('.', begin), name.size() - 1) + 1;
    const std::string part = name.substr(begin, end - begin);
    if (std::ranges::count(wrappers, part) == 0) bare += part;
  }
  return bare;
}

/// The tensors that travel, tables first, in the order of their names. The wrappers are then taken out of the
/// names, but a table keeps its name, which is in its files.
Tensors in_order_without_wrappers(Tensors tensors) {
  std::erase_if(tensors, std::mem_fn(&TensorSpec::local));
  std::ranges::sort(tensors, [](const TensorSpec& a, const TensorSpec& b) {
    if (a.table.has_value() != b.table.has_value()) return a.table.has_value();
    return ::strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  for (TensorSpec& tensor : tensors) {
    if (!tensor.table) tensor.name = without_wrappers(tensor.name);
    std::ranges::transform(tensor.aliases, tensor.aliases.begin(), without_wrappers);
  }
  return tensors;
}

std::vector<std::string> names_of(const TensorSpec& tensor) {
  std::vector<std::string> names = tensor.aliases;
  names.push_back(tensor.name);
  return names;
}

std::string describe(const TensorSpec& tensor) {
  if (tensor.local()) return "local";
  std::string text = fmt::format("{} [{}]", tensor.dtype, fmt::join(tensor.shape, ", "));
  if (tensor.table) return printable(fmt::format("a table of {} ({})", text, job::describe(*tensor.table)));
  if (tensor.stored_as) text += " stored as " + *tensor.stored_as;
  if (tensor.kind != "parameter") text += fmt::format(" ({})", tensor.kind);
  if (!tensor.aliases.empty()) text += " tied to " + listing(tensor.aliases);
  return printable(text);
}

std::optional<std::string> fault_in_table(const TensorSpec& tensor) {
  if (tensor.kind != "table" || tensor.dtype != "F32" || tensor.shape.size() != 1) return "is malformed";
  if (tensor.shape[0] == 0 || tensor.shape[0] > widest_row)
    return fmt::format("has rows of {} numbers; expected 1 to {}", tensor.shape[0], widest_row);
  return fault_in(tensor.table.value());
}

}  // namespace

std::uint64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies{});
}

bool TensorSpec::operator==(const TensorSpec& other) const {
  const auto agreed = [](const TensorSpec& each) {
    return std::tie(each.name, each.dtype, each.shape, each.kind, each.aliases, each.table, each.stored_as);
  };
  return agreed(*this) == agreed(other);
}

std::size_t bytes_of(const ConfigFiles& files) {
  std::size_t bytes = 0;
  for (const auto& [name, text] : files) bytes += name.size() + text.size();
  return bytes;
}

Tensors built_in_tensors(const Job& job) {
  Tensors tensors;
  if (const auto* synthetic = std::get_if<Synthetic>(&job.model)) {
    for (std::uint32_t i = 0; i < synthetic->tensors; ++i) {
      tensors.push_back({.name = fmt::format("tensors.{}", i), .shape = {synthetic->elements}});
    }
  } else if (const auto* mlp = std::get_if<Mlp>(&job.model)) {
    std::uint64_t in = mlp->inputs;
    for (std::size_t layer = 0; layer <= mlp->hidden.size(); ++layer) {
      const std::uint64_t out = layer < mlp->hidden.size() ? mlp->hidden[layer] : mlp->classes;
      tensors.push_back({.name = fmt::format("layers.{}.weight", layer), .shape = {out, in}});
      tensors.push_back({.name = fmt::format("layers.{}.bias", layer), .shape = {out}});
      in = out;
    }
  }
  return tensors;
}

std::optional<std::string> fault_in(const Tensors& tensors) {
  if (tensors.size() > most_tensors)
    return fmt::format("the model has {} tensors, and the limit is {}", tensors.size(), most_tensors);
  std::set<std::string> names;
  std::size_t bytes_of_names = 0;
  double parameters = 0;  // Whole numbers could overflow.
  bool changes = false;
  std::size_t tables = 0;
  for (const TensorSpec& tensor : tensors) {
    for (const std::string& name : names_of(tensor)) {
      if (name == "__metadata__") return R"(safetensors reserves the name "__metadata__")";
      if (!utf8::is_valid(name)) return "a tensor's name is not UTF-8";
      if (bytes_of_names += name.size(); bytes_of_names > most_bytes_of_names)
        return fmt::format("the names of the model's tensors pass the limit of {} in all",
                           byte_size(most_bytes_of_names));
      if (!names.insert(name).second) return fmt::format("two tensors are named {}", quote(name));
    }
    if (tensor.table) {
      if (const auto fault = fault_in_table(tensor))
        return fmt::format("table {} {}", quote(tensor.name), *fault);
      if (++tables > most_tables) return fmt::format("the model has more than {} tables", most_tables);
    }
    if (tensor.local() || tensor.table) continue;
    if (!has_known_type(tensor) || std::ranges::count(shared_kinds, tensor.kind) == 0)
      return fmt::format("tensor {} is {}, which is not supported", quote(tensor.name), describe(tensor));
    const double elements = std::accumulate(
        tensor.shape.begin(), tensor.shape.end(), 1.0,
        [](double product, std::uint64_t extent) { return product * static_cast<double>(extent); });
    parameters += elements;
    changes = changes || (elements > 0 && tensor.kind != "frozen");
  }
  if (!(parameters <= static_cast<double>(most_parameters)))
    return fmt::format("the model has {:.0f} parameters, and the limit is {}", parameters, most_parameters);
  if (changes || tables > 0) return std::nullopt;
  return tensors.empty() ? "the model has no parameters"
                         : "all of the model's tensors are frozen, local or empty";
}

std::optional<std::string> fault_in(const Tensors& tensors, const Job& job, const TrainerId& trainer) {
  if (auto fault = fault_in(tensors)) return fault;
  const auto is_mean = [](const AggregatorRole& role) {
    return role.rule.kind == Rule::Kind::mean && role.command.empty();
  };
  const bool takes_rows =
      !job.privacy.is_on() && is_mean(job.aggregator) && std::ranges::all_of(job.middles, is_mean);
  for (const TensorSpec& tensor : tensors) {
    if (tensor.table && !tensor.table->local && !takes_rows) {
      return fmt::format(
          "{}: neither privacy nor another rule than the mean covers the rows of table {}; make the table "
          "local",
          job.file.string(), quote(tensor.name));
    }
    if (tensor.table && job.streaming) {
      return fmt::format("{}: streaming does not carry the rows of table {}; remove one of them",
                         job.file.string(), quote(tensor.name));
    }
    if (const auto fault = tensor.table ? fault_in(*tensor.table, job, trainer) : std::nullopt)
      return fmt::format("{}: table {} {}", job.file.string(), quote(tensor.name), *fault);
  }
  return std::nullopt;
}

std::uint64_t live_bytes(const Tensors& tensors) {
  std::uint64_t bits = 0;
  for (const TensorSpec& tensor : tensors) {
    if (tensor.local() || tensor.table || tensor.kind == "frozen") continue;
    const std::size_t digits = tensor.dtype.find_first_of("123456789");
    bits += tensor.elements() * (digits == std::string::npos ? 8 : std::stoul(tensor.dtype.substr(digits)));
  }
  return bits / 8;
}

bool has_ring_tables(const Tensors& tensors) {
  return std::ranges::any_of(tensors,
                             [](const TensorSpec& each) { return each.table && !each.table->on_aggregator; });
}

std::optional<std::string> difference(const Tensors& found, const Tensors& expected) {
  std::map<std::string_view, const TensorSpec*> unmatched;
  for (const TensorSpec& tensor : found) unmatched.emplace(tensor.name, &tensor);
  for (const TensorSpec& wanted : expected) {
    const auto match = unmatched.extract(wanted.name);
    if (wanted.local() && (!match || match.mapped()->local())) continue;
    if (!match) return fmt::format("tensor {} is missing", quote(wanted.name));
    if (*match.mapped() != wanted) {
      return fmt::format("tensor {} is {}, and the model's is {}", quote(wanted.name),
                         describe(*match.mapped()), describe(wanted));
    }
  }
  for (const auto& [name, tensor] : unmatched) {
    if (!tensor->local()) return fmt::format("tensor {} is not in the model", quote(name));
  }
  return std::nullopt;
}

// Tensors travel in the order of their names, but without the names. So both ends need only have the same
// order.
std::optional<std::string> difference_from_job(const Tensors& found, const Tensors& model) {
  auto first = difference(found, model);
  if (first && in_order_without_wrappers(found) == in_order_without_wrappers(model)) return std::nullopt;
  return first;
}

std::optional<std::string> difference_in_file(const Tensors& file, const Tensors& model) {
  std::map<std::string, const TensorSpec*> owners;
  Tensors found;
  for (const TensorSpec& tensor : model) {
    if (tensor.table) {
      found.push_back(tensor);
      continue;
    }
    for (const std::string& name : names_of(tensor)) owners[name] = &tensor;
  }
  std::optional<std::string> in_a_copy;
  for (const TensorSpec& stored : file) {
    const auto owner = owners.find(stored.name);
    if (owner == owners.end()) {
      found.push_back(stored);
    } else if (const TensorSpec& own = *owner->second; !own.local()) {
      found.push_back({own.name, stored.dtype, stored.shape, own.kind, own.aliases, {}, stored.stored_as});
      if (found.back() != own) in_a_copy = difference({found.back()}, {own});
    }
  }
  const auto first = difference(found, model);
  return first ? first : in_a_copy;
}

std::optional<std::string> difference_in_init(const InitTensors& init, const Tensors& model) {
  if (!init.is_adapter) return difference_in_file(init.tensors, model);
  Tensors adapter;
  for (const TensorSpec& tensor : model) {
    if (tensor.adapter_name) adapter.emplace_back(tensor).name = *tensor.adapter_name;
  }
  if (adapter.empty()) return "the tensors are a PEFT adapter's, and the model has no adapter";
  return difference_in_file(init.tensors, adapter);
}

}  // namespace fedring::job
