// The module fedring._core: the trainer's API for arrays that speak DLPack. _core.pyi gives its types.
// Whatever may block releases the GIL, and callbacks take it again.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <mutex>
#include <utility>

#include "job/access.hpp"
#include "job/parse/parse.hpp"
#include "python/arrays.hpp"
#include "python/statistics.hpp"
#include "python/tables.hpp"
#include "trainer/api/run.hpp"

namespace fedring::python {
namespace {

using Keys = nb::ndarray<const std::int64_t, nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Evaluate = std::function<
    std::tuple<std::uint64_t, std::map<std::string, double>, std::map<std::string, PooledMetric>>()>;
using Place = std::map<std::string, std::string>;

/// The memoryview is valid only until the callback that got `bytes` returns.
nb::object view_of(std::span<const std::byte> bytes) {
  // PyTorch warns of buffers that are read-only, even to copy from them.
  auto* first = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
  return nb::steal(PyMemoryView_FromMemory(first, std::ssize(bytes), PyBUF_WRITE));
}

void attach(Model& model, const nb::object& state) {
  const auto saver = [&state](const char* method) {
    return [state, method](const Model::Allocate& allocate) {
      const nb::gil_scoped_acquire gil;
      state.attr(method)(
          nb::cpp_function([&allocate](std::size_t bytes) { return view_of(allocate(bytes)); }));
    };
  };
  const auto loader = [&state](const char* method) {
    return [state, method](std::span<const std::byte> bytes) {
      const nb::gil_scoped_acquire gil;
      state.attr(method)(view_of(bytes));
    };
  };
  model.save_optimizer = saver("save_shared");
  model.load_optimizer = loader("load_shared");
  model.save_state = saver("save_own");
  model.load_state = loader("load_own");
  model.reset_optimizer = [state] {
    const nb::gil_scoped_acquire gil;
    state.attr("reset")();
  };
}

std::optional<ProcessGroup> process_group_of(const nb::object& group) {
  if (group.is_none()) return std::nullopt;
  const auto all_gather = [group](const std::string& own) {
    const nb::gil_scoped_acquire gil;
    std::vector<std::string> all;
    for (const auto& each :
         nb::cast<std::vector<nb::bytes>>(group.attr("all_gather")(nb::bytes(own.data(), own.size()))))
      all.emplace_back(each.c_str(), each.size());
    return all;
  };
  return {{nb::cast<std::uint32_t>(group.attr("rank")), nb::cast<std::uint32_t>(group.attr("size")),
           nb::cast<bool>(group.attr("syncs_gradients")), all_gather}};
}

void run_signal_handlers() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// From a `_model.Entry`.
Tensor tensor_of(nb::handle entry) {
  using Name = std::optional<std::string>;
  Tensor tensor{
      .name = nb::cast<std::string>(entry.attr("name")),
      .kind = nb::cast<Kind>(nb::module_::import_("fedring._core").attr("Kind")[entry.attr("kind")]),
      .aliases = nb::cast<std::vector<std::string>>(entry.attr("aliases")),
      .has_gradient = false,
      .stored_as = nb::cast<Name>(entry.attr("stored_as")),
      .is_merged_into = nb::cast<bool>(entry.attr("is_merged_into")),
      .adapter_name = nb::cast<Name>(entry.attr("adapter_name"))};
  if (const nb::object shard = entry.attr("shard"); !shard.is_none())
    tensor.shard = {nb::cast<std::uint64_t>(shard.attr("first_row")),
                    nb::cast<std::uint64_t>(shard.attr("all_rows"))};
  return tensor;
}

JoinOptions options_of(const Place& place) {
  return {place.at("job"),    place.at("realm"),     place.at("index"),     place.at("broker"),
          place.at("listen"), run_signal_handlers,   place.at("out"),       place.at("kit"),
          place.at("proxy"),  place.at("advertise"), place.at("broker_ca"), !place.at("insecure").empty()};
}

/// `adapter` is a `_model.Model`.
Run join_with(const nb::object& adapter, const Evaluate& evaluate, const nb::object& state,
              const Place& place) {
  Model model{.awaits_tensors = nb::cast<bool>(adapter.attr("awaits_tensors")),
              .embeddings = nb::cast<std::vector<Embedding>>(adapter.attr("tables")()),
              .process_group = process_group_of(adapter.attr("process_group")),
              .config = nb::cast<std::map<std::string, std::string>>(adapter.attr("config"))};
  const auto values = nb::cast<nb::list>(adapter.attr("values")());
  std::vector<Array> held;
  for (const nb::handle entry : adapter.attr("entries")) {
    Tensor tensor = tensor_of(entry);
    if (tensor.kind != Kind::local) {
      const Array& array = held.emplace_back(array_of(values[model.tensors.size()], tensor.name));
      tensor.shape = shape_of(array);
      tensor.values = memory_of(array, tensor);
    }
    model.tensors.push_back(std::move(tensor));
  }
  if (evaluate) model.evaluate = [evaluate] { return std::make_from_tuple<Evaluation>(evaluate()); };
  attach(model, state);
  return join(std::move(model), options_of(place));
}

// Python may move a tensor's memory at any time. So each call is given the arrays afresh, and keeps them
// alive for as long as the library uses them.
class Trainer {
 public:
  explicit Trainer(Run run) : run_(std::move(run)), rounds_(run_.rounds()) {}

  Run& run() { return run_; }
  Round& round() { return *rounds_; }

  std::optional<std::uint64_t> next_round(const nb::list& values) {
    values_ = point_at(&Tensor::values, values);
    relocated_.clear();
    const nb::gil_scoped_release unlocked;
    if (++rounds_ == Run::Rounds::end()) return std::nullopt;
    return round().number();
  }

  /// `values` are as for `next_round`. They are needed only if the round syncs after this step.
  bool end_step(const std::optional<nb::list>& values) {
    if (values) {
      values_ = point_at(&Tensor::values, *values);
      relocated_.clear();
    }
    const nb::gil_scoped_release unlocked;
    const std::scoped_lock lock(mutex_);
    return round().end_step();
  }

  /// Updates the tensors whose memory has moved since the round began.
  void relocate(const std::map<std::size_t, nb::object>& values) {
    for (const auto& [index, array] : values) {
      if (index >= run_.tensors().size()) throw nb::index_error();
      Tensor& tensor = run_.tensors()[index];
      tensor.values = memory_of(relocated_[index] = array_of(array, tensor.name), tensor);
    }
  }

  // The lock lets any thread wait for a tensor while the training loop's thread calls `wanted`.
  void await_tensor(std::size_t index) {
    const std::scoped_lock lock(mutex_);
    round().await_tensor(index);
  }

  bool wanted() {
    const std::scoped_lock lock(mutex_);
    return round().wanted();
  }

  Totals sum(const Summands& own) {
    const std::scoped_lock lock(mutex_);
    return run_.sum(own);
  }

  std::optional<std::map<std::string, double>> last_eval() {
    const std::scoped_lock lock(mutex_);
    return round().last_eval();
  }

  // The lock is for a model whose layers run on several threads.
  void look_up(std::size_t embedding, const Keys& keys, const Floats& rows) {
    const nb::gil_scoped_release unlocked;
    const std::scoped_lock lock(mutex_);
    run_.look_up(embedding, {keys.data(), keys.size()}, {rows.data(), rows.size()});
  }

  void add_row_gradients(std::size_t embedding, const Keys& keys, const Floats& gradients) {
    const nb::gil_scoped_release unlocked;
    const std::scoped_lock lock(mutex_);
    round().add_row_gradients(embedding, {keys.data(), keys.size()}, {gradients.data(), gradients.size()});
  }

  void gradient_ready(std::size_t index, nb::handle gradient) {
    if (index >= run_.tensors().size()) throw nb::index_error();
    Tensor& tensor = run_.tensors()[index];
    tensor.gradient = memory_of(early_gradients_.emplace_back(array_of(gradient, tensor.name)), tensor);
    tensor.has_gradient = true;
    round().gradient_ready(index);
  }

  /// Counts a batch, and returns nothing if the program should not step. Otherwise the list has, for each
  /// tensor, either the view that replaces its gradient, or whether it has a gradient.
  std::optional<nb::list> reduce(std::uint64_t samples, const nb::list& gradients,
                                 const std::vector<bool>& reached, const BatchOptions& options) {
    const std::vector<Array> early = std::exchange(early_gradients_, {});
    const std::vector<Array> held = point_at(&Tensor::gradient, gradients);
    const std::span<Tensor> tensors = run_.tensors();
    for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i].has_gradient = reached.at(i);
    if (const nb::gil_scoped_release unlocked; !round().count_batch(samples, options)) return std::nullopt;
    nb::list results;
    for (Tensor& tensor : tensors) {
      const Memory mean = std::exchange(tensor.gradient, {});
      results.append(mean.owner ? torch_view_of(mean, tensor) : nb::bool_(tensor.has_gradient));
    }
    return results;
  }

  /// Fills `gradients`, and says for each tensor whether it had one.
  std::vector<bool> take_gradient_back(const nb::list& gradients) {
    const std::vector<Array> held = point_at(&Tensor::gradient, gradients);
    round().take_gradient_back();
    std::vector<bool> reached;
    for (const Tensor& tensor : run_.tensors()) reached.push_back(tensor.has_gradient);
    return reached;
  }

 private:
  /// Points each tensor's `part` at its array. Keep the result for as long as the library uses that memory.
  std::vector<Array> point_at(Memory Tensor::* part, const nb::list& arrays) {
    std::vector<Array> held;
    std::size_t i = 0;
    for (Tensor& tensor : run_.tensors()) {
      const nb::object array = arrays[i++];
      tensor.*part =
          array.is_none() ? Memory() : memory_of(held.emplace_back(array_of(array, tensor.name)), tensor);
    }
    return held;
  }

  std::recursive_mutex mutex_;  // Recursive, since a signal handler may run inside a wait.
  Run run_;
  Run::Rounds rounds_;
  std::vector<Array> values_;  // A round that runs ahead fills these after `next_round` returns.
  std::map<std::size_t, Array> relocated_;
  std::vector<Array> early_gradients_;  // A GPU reads these after `gradient_ready` returns.
};

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* name, const std::string& text) {
    // A message may quote a file that is not UTF-8.
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
    PyErr_SetObject(nb::module_::import_("fedring._errors").attr(name).ptr(), message.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    raise("InputError", error.what());
  } catch (const RunError& error) {
    raise("RunError", error.what());
  } catch (const JobEnded& ended) {
    PySys_FormatStderr("%s\n", ended.what());
    PyErr_SetObject(PyExc_SystemExit, nb::int_(0).ptr());
  }
}

void define_types(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<Kind>(module, "Kind")
      .value("parameter", Kind::parameter)
      .value("buffer", Kind::buffer)
      .value("frozen", Kind::frozen)
      .value("local", Kind::local);
  nb::class_<BatchOptions>(module, "BatchOptions")
      .def(nb::init<bool, bool, bool, bool, std::optional<std::uint64_t>, bool>(), "again"_a,
           "share_overflow"_a = false, "as_views"_a = false, "in_place"_a = false,
           "weight"_a.none() = nb::none(), "accumulated"_a = false);
  nb::class_<StepTotals>(module, "StepTotals")
      .def_ro("weight", &StepTotals::weight)
      .def_ro("samples", &StepTotals::samples)
      .def_ro("members", &StepTotals::members);
  const auto declare = [](Embedding* self, const std::string& name, std::size_t dim, bool on_aggregator,
                          double deviation, const std::string& optimizer,
                          const std::map<std::string, double>& settings, bool local, std::uint64_t max_rows,
                          bool by_frequency, const std::map<std::uint64_t, double>& schedule) {
    new (self) Embedding{
        name,      dim,       on_aggregator ? Embedding::Placement::aggregator : Embedding::Placement::ring,
        deviation, optimizer, settings,
        local,     max_rows,  by_frequency ? Embedding::Keep::frequent : Embedding::Keep::recent,
        schedule};
  };
  nb::class_<Embedding>(module, "Table")
      .def("__init__", declare, "name"_a, "dim"_a, "on_aggregator"_a, "deviation"_a, "optimizer"_a,
           "settings"_a, "local"_a, "max_rows"_a, "by_frequency"_a, "schedule"_a);
}

void define_round(nb::class_<Trainer>& trainer) {
  using namespace nb::literals;
  trainer.def("runs_ahead", [](Trainer& self) { return self.round().runs_ahead(); })
      .def("global_weights",
           [](Trainer& self, std::size_t index) {
             const Memory weights = self.round().global_weights(index);
             return torch_view_of(weights, self.run().tensors()[index]);
           })
      .def("await_tensor", &Trainer::await_tensor, Unlocked())
      .def("use_stream",
           [](Trainer& self, std::uintptr_t stream) { self.run().use_stream(std::bit_cast<void*>(stream)); })
      .def(
          "begin_backward",
          [](Trainer& self, std::uint64_t samples, const BatchOptions& options) {
            return self.round().begin_backward(samples, options);
          },
          Unlocked())
      .def("gradient_ready", &Trainer::gradient_ready)
      .def("look_up", &Trainer::look_up, "embedding"_a, "keys"_a.noconvert(), "rows"_a.noconvert())
      .def("add_row_gradients", &Trainer::add_row_gradients)
      .def("reduce", &Trainer::reduce)
      .def("count", [](Trainer& self, std::uint64_t samples) { return self.round().count_batch(samples); })
      .def("syncs_after_step", [](Trainer& self) { return self.round().syncs_after_step(); })
      .def("end_step", &Trainer::end_step, "values"_a.none())
      .def("note_progress", [](Trainer& self) { self.round().note_progress(); })
      .def("last_step", [](Trainer& self) { return self.round().last_step(); })
      .def("take_gradient_back", &Trainer::take_gradient_back)
      .def("discard_batches",
           [](Trainer& self, const std::string& cause) { self.round().discard_batches(cause); })
      .def("relocate", &Trainer::relocate)
      .def("report", [](Trainer& self, const std::string& name, double value,
                        std::uint64_t seen) { self.round().report(name, value, seen); })
      .def("warn", [](Trainer& self, const std::string& text) { self.round().warn(text); })
      .def("last_eval", &Trainer::last_eval, Unlocked())
      .def("wanted", &Trainer::wanted, Unlocked());
}

void define(nb::module_& module) {
  using namespace nb::literals;
  nb::set_leak_warnings(false);  // A script may well end with a run in a global variable.
  nb::register_exception_translator(translate);
  define_types(module);
  define_statistics(module);
  define_tables(module);
  module.def("local_rank", local_rank);
  module.def("privacy_of", [](const Place& place) {
    const job::Privacy privacy = job::load(job::flag_or_environment(place.at("job"), "FEDRING_JOB")).privacy;
    return std::pair(privacy.threshold.has_value(), privacy.site_dp.has_value());
  });
  module.def("streaming_steps_of", [](const Place& place) {
    const auto streaming = job::load(job::flag_or_environment(place.at("job"), "FEDRING_JOB")).streaming;
    return streaming ? std::optional(streaming->steps) : std::nullopt;
  });
  module.def("params", [](const Place& place) { return params(options_of(place)); }, Unlocked());
  module.def("total_rounds", [](const Place& place) { return total_rounds(options_of(place)); }, Unlocked());
  nb::class_<Trainer> trainer(module, "Trainer");
  trainer
      .def(
          "__init__",
          [](Trainer* self, const nb::object& adapter, const Evaluate& evaluate, const nb::object& state,
             const Place& place) { new (self) Trainer(join_with(adapter, evaluate, state, place)); },
          "adapter"_a, "evaluate"_a.none(), "state"_a, "place"_a)
      .def_prop_ro("realm", [](Trainer& self) { return self.run().realm(); })
      .def_prop_ro("state_folder", [](Trainer& self) { return self.run().state_folder(); })
      .def_prop_ro("index", [](Trainer& self) { return self.run().index(); })
      .def(
          "params", [](Trainer& self) { return self.run().params(); }, Unlocked())
      .def(
          "training", [](Trainer& self) { return self.run().training(); }, Unlocked())
      .def(
          "total_rounds", [](Trainer& self) { return self.run().total_rounds(); }, Unlocked())
      .def("sum", &Trainer::sum, Unlocked())
      .def("finish", [](Trainer& self) { self.run().finish(); })
      .def_prop_ro("syncs_gradients", [](Trainer& self) { return self.run().syncs_gradients(); })
      .def_prop_ro("pushes_gradients", [](Trainer& self) { return self.run().pushes_gradients(); })
      .def_prop_ro("streaming_steps", [](Trainer& self) { return self.run().streaming_steps(); })
      .def_prop_ro("awaits_tensors", [](Trainer& self) { return self.run().awaits_tensors(); })
      .def_prop_ro("proximal_mu", [](Trainer& self) { return self.run().proximal_mu(); })
      .def("next_round", &Trainer::next_round)
      .def("has_global_model", [](Trainer& self) { return self.run().has_global_model(); })
      .def("leave", [](Trainer& self, const std::string& cause) { self.run().leave(cause); }, Unlocked());
  define_round(trainer);
}

}  // namespace
}  // namespace fedring::python

NB_MODULE(_core, module) { fedring::python::define(module); }  // NOLINT(performance-unnecessary-value-param)
