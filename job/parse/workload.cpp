#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnostics/wording.hpp"
#include "job/parse/sections.hpp"
#include "job/tensors.hpp"
#include "job/text.hpp"

namespace fedring::job {
namespace {

constexpr std::uint64_t widest_layer = 1U << 20U;
constexpr std::size_t most_hidden_layers = 64;
constexpr std::uint64_t most_synthetic_tensors = 10'000;

constexpr std::uint64_t most_epochs = 1'000'000;
constexpr std::uint64_t largest_batch = 1'000'000'000;
constexpr double usual_mu = 0.01;

/// Names of columns or classes, which data files will be searched for. Case and surrounding spaces do not
/// tell names apart.
std::vector<std::string> distinct_names(const Node& list, std::size_t fewest) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Node& item : list.items(fewest, widest_layer)) {
    const auto name = item.text();
    if (name && match_key(*name).empty()) {
      item.complain("a name cannot be empty");
    } else if (name && !seen.insert(match_key(*name)).second) {
      item.complain(fmt::format("{} is listed twice; case and spaces do not tell names apart", quote(*name)));
    }
    names.push_back(name.value_or(""));
  }
  return names;
}

Mlp parse_mlp(const Node& model) {
  Mlp mlp;
  model["inputs"].required("say how many features a sample has").read(mlp.inputs, 1, widest_layer);
  for (const Node& width : model["hidden"].items(0, most_hidden_layers)) {
    width.read(mlp.hidden.emplace_back(), 1, widest_layer);
  }
  const Node classes = model["classes"].required("give the number of classes, or a list of their names");
  if (classes.is(Value::Kind::list)) {
    mlp.class_names = distinct_names(classes, 2);
    mlp.classes = static_cast<std::uint32_t>(mlp.class_names.size());
  } else {
    classes.read(mlp.classes, 2, widest_layer);
  }
  return mlp;
}

Synthetic parse_synthetic(const Node& model) {
  Synthetic synthetic;
  model["tensors"].read(synthetic.tensors, 1, most_synthetic_tensors);
  model["elements"].read(synthetic.elements, 1, most_parameters);
  const double step_ms = model["step_ms"].number({0, longest_wait_s * 1000}).value_or(0);
  synthetic.step = std::chrono::round<Duration>(std::chrono::duration<double, std::milli>(step_ms));
  return synthetic;
}

/// A path, in which braces may hold only the given placeholders.
std::optional<std::string> parse_path(const Node& node, const std::vector<std::string>& placeholders) {
  auto path = node.text();
  if (!path) return std::nullopt;
  if (path->empty()) node.complain("the path is empty");
  for (std::size_t at = path->find('{'); at != std::string::npos; at = path->find('{', at + 1)) {
    const std::size_t end = path->find('}', at);
    const std::string placeholder = path->substr(at, end == std::string::npos ? end : end + 1 - at);
    if (std::ranges::count(placeholders, placeholder) > 0) continue;
    node.complain(fmt::format(
        "{} cannot be filled in; {}", quote(placeholder),
        placeholders.empty() ? "all trainers share this file" : suggestion(placeholder, placeholders)));
    break;
  }
  return path;
}

/// A data set that is split is one file, so its path has no placeholders.
Source parse_source(const Node& node, bool split) {
  const auto placeholders =
      split ? std::vector<std::string>{} : std::vector<std::string>{"{realm}", "{index}"};
  if (!node.is(Value::Kind::object)) return {parse_path(node, placeholders).value_or("")};
  return {parse_path(node["images"].required("name the IDX file of images"), placeholders).value_or(""),
          parse_path(node["labels"].required("name the IDX file of labels"), placeholders).value_or("")};
}

Split parse_split(const Node& node) {
  const auto name = node["name"].required(R"(write "iid" or "dirichlet")").choice({"iid", "dirichlet"});
  if (!name) node.ignore_keys();
  if (name != "dirichlet") return {};
  return {node["alpha"].required("0.5 is usual; less is more skewed").number({0.01, 1e6})};
}

Data parse_data(const Node& node, const Mlp* mlp) {
  Data data;
  if (node["split"]) data.split = parse_split(node["split"].object());
  data.train = parse_source(node["train"].required("name the training data"), data.split.has_value());
  if (node["test"]) data.test = parse_source(node["test"], data.split.has_value());

  const Node label = node["label"];
  const Node features = node["features"];
  data.label = label.text().value_or(data.label);
  data.features = distinct_names(features, 1);
  if (match_key(data.label).empty()) label.complain("a name cannot be empty");
  if (data.train.idx_labels && (!data.test || data.test->idx_labels)) {
    for (const Node& columns : {label, features}) {
      if (columns) columns.complain("only CSV files have columns; remove it");
    }
  } else if (std::ranges::count(data.features, match_key(data.label), match_key) > 0) {
    features.complain(fmt::format("{} is the label, so it cannot be a feature too", quote(data.label)));
  } else if (mlp != nullptr && mlp->inputs > 0 && !data.features.empty() &&
             data.features.size() != mlp->inputs) {
    features.complain(fmt::format("it lists {}, and model.inputs is {}",
                                  counted(data.features.size(), "column"), mlp->inputs));
  }
  return data;
}

Training parse_training(const Node& node) {
  Training training;
  node["epochs"].read(training.epochs, 1, most_epochs);
  node["batch"].read(training.batch, 1, largest_batch);
  node["shuffle"].read(training.shuffle);
  training.optimizer = parse_optimizer<GradientOptimizer>(node["optimizer"].object());
  if (const Node fedprox = node["fedprox"].object())
    fedprox["mu"].read(training.proximal_mu.emplace(usual_mu), decays);
  return training;
}

void parse_model(const Node& model, bool built_in, Job& job) {
  job.init = parse_path(model["init"], {});
  const Node name = built_in ? model["name"].required(R"(write "mlp" or "synthetic")") : model["name"];
  const auto chosen = name.choice({"mlp", "synthetic"});
  if (chosen == "mlp") {
    job.model = parse_mlp(model);
  } else if (chosen == "synthetic") {
    job.model = parse_synthetic(model);
  } else if (name || built_in) {
    model.ignore_keys();
  }
  std::uint64_t parameters = 0;
  for (const TensorSpec& tensor : built_in_tensors(job)) parameters += tensor.elements();
  if (parameters > most_parameters) {
    model.complain(fmt::format("it has {} parameters, and the limit is {}", parameters, most_parameters));
  }
}

}  // namespace

void parse_workload(const Node& root, Job& job) {
  const bool built_in = std::ranges::any_of(job.trainers, &TrainerRole::is_built_in);
  const Node model = built_in
                         ? root["model"].required("name a built-in model, or give the trainer a \"command\"")
                         : root["model"];
  parse_model(model.object(), built_in, job);

  const Mlp* mlp = std::get_if<Mlp>(&job.model);
  const Node data =
      mlp != nullptr && built_in ? root["data"].required("the mlp model needs training data") : root["data"];
  const Node training = root["training"];
  // A role's own program is given "training", and may read "data" from the job file.
  const bool own_program = !std::ranges::all_of(job.trainers, &TrainerRole::is_built_in);
  if (std::holds_alternative<Synthetic>(job.model) && !own_program) {
    const auto refuse = [](const Node& unread) {
      if (unread) unread.complain("the synthetic model does not read this; remove it");
    };
    refuse(data);
    if (!job.steps) return refuse(training);
    const Node section = training.object();
    for (const char* key : {"epochs", "batch", "shuffle", "fedprox"}) refuse(section[key]);
    // The synthetic model's gradient is minus what a round would add to it, so the default is SGD at a rate
    // of 1.
    job.training.optimizer = section["optimizer"]
                                 ? parse_optimizer<GradientOptimizer>(section["optimizer"].object())
                                 : Sgd{.lr = 1};
    return;
  }
  if (job.steps && own_program) {
    const std::string hint = "the uplink syncs gradients, so say which optimizer the aggregator applies";
    std::ignore = training.required(hint).is(Value::Kind::object) && training["optimizer"].required(hint);
  }
  if (data) job.data = parse_data(data.object(), mlp);
  job.training = parse_training(training.object());
  if (training.is(Value::Kind::object))
    job.training_for_scripts = training.json({"fedprox", job.steps ? "optimizer" : ""});
  if (job.training.proximal_mu && job.steps) {
    training["fedprox"].complain(
        "it has no effect while the uplink syncs gradients, as a round is one step; remove it");
  } else if (job.training.proximal_mu && built_in && std::holds_alternative<Synthetic>(job.model)) {
    training["fedprox"].complain("the synthetic model does not read this; remove it");
  }
}

}  // namespace fedring::job
