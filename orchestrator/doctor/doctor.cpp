#include "orchestrator/doctor/doctor.hpp"

#include <unistd.h>

#include <sstream>
#include <thread>

#include "channels/collective/nccl/nccl.hpp"
#include "channels/framing/port.hpp"
#include "channels/runtime/random_word.hpp"
#include "job/trainer_index.hpp"
#include "orchestrator/doctor/connections.hpp"
#include "orchestrator/run/child.hpp"
#include "trust/kit.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;

constexpr std::time_t day = std::time_t{24} * 3600;
constexpr std::time_t days_of_notice = 30;

class Doctor {
 public:
  Doctor(const job::Job& job, const job::Deployment& deployment, const DoctorOptions& doctor_options)
      : job_(job),
        programs_(deployment.programs),
        access_(deployment.access.or_environment()),
        listen_(job::flag_or_environment(doctor_options.listen, "FEDRING_LISTEN")),
        advertise_(job::flag_or_environment(doctor_options.advertise, "FEDRING_ADVERTISE")),
        id_{job::flag_or_environment(doctor_options.realm, "FEDRING_REALM"),
            job::find_trainer_index(doctor_options.index).value_or(job::TrainerIndex{}).index} {}

  int run() {
    const bool kit_is_good =
        access_.kit.empty() ||
        attempt(
            "kit", [this] { check_kit(); },
            "copy this site's whole kit again from whoever runs the job, once it is renewed if need be");
    if (id_.realm.empty() && !kit_is_good) return status_failed;
    if (job_.role_in(id_.realm) == nullptr) {
      throw InputError(fmt::format(
          "{}: {}; {}", job_.file.string(),
          id_.realm.empty() ? "name the site with --kit or --realm" : "no realm is named " + quote(id_.realm),
          suggestion(id_.realm, job_.realms())));
    }
    std::optional<channels::Network> network;
    if (kit_is_good && attempt("settings", [&] { network.emplace(job_, access_); })) {
      check_connections(job_, id_, *network, findings_);
      attempt(
          "ring port", [&] { check_ring_port(*network); },
          "give --listen an interface or address of this host, and a range of free ports");
    }
    attempt("data", [this] { check_data(); });
    check_gpu();
    return findings_.failed() ? status_failed : status_done;
  }

 private:
  [[nodiscard]] const job::TrainerRole& role() const { return *job_.role_in(id_.realm); }

  bool attempt(const char* step, const std::function<void()>& check, const char* fix = "") {
    try {
      check();
      return true;
    } catch (const InputError& error) {
      findings_.fail(step, error.what(), fix);
      return false;
    }
  }

  void check_kit() {
    const trust::Kit kit = trust::Kit::load(access_.kit);
    const bool is_site = kit.holder.kind == job::Principal::Kind::site;
    if (id_.realm.empty() && is_site) id_.realm = kit.holder.realm;
    if (!is_site || kit.holder != job::Principal::of(job_, id_))
      throw InputError(fmt::format("it is for {}; use this site's own kit for this job", kit.holder.text()));
    kit.require_valid();
    const std::time_t expiry = trust::expiry_of(*kit.certificate);
    const std::string text = fmt::format("for {}, until {}", kit.holder.text(), trust::date_text(expiry));
    expiry - std::time(nullptr) > days_of_notice* day
        ? Findings::pass("kit", text)
        : Findings::warn("kit", "it expires soon: " + text,
                         "ask for fedring provision --renew " + kit.holder.folder().string());
    const fs::path key = kit.folder / trust::Kit::key_file;
    if ((status(key).permissions() & (fs::perms::group_all | fs::perms::others_all)) != fs::perms::none)
      Findings::warn("kit", "other users can read its key", "chmod 600 " + key.string());
  }

  void check_ring_port(const channels::Network& network) const {
    if (!role().ring) return Findings::skip("ring port", "the realm has no ring");
    channels::Loop loop;
    const job::Binding binding =
        listen_.empty() ? job::Binding{channels::host_facing(network.first_hop(network.broker().address))}
                        : job::parse_binding(listen_);
    channels::Port::Options options{.listen = binding, .network = network};
    if (!advertise_.empty()) options.advertise = job::parse_host(advertise_);
    Findings::pass("ring port", "the ring's other members would dial " +
                                    channels::Port(loop, options, {}).address().text());
  }

  // Runs the built-in trainer with --check, so that the trainer's own loader judges the data. The trainer
  // gets dummy network settings, since the real ones have been checked already.
  void check_data() const {
    if (job_.has_programs()) return Findings::skip("data", "not checked, since the site's program reads it");
    if (!role().command.empty()) return check_command(role().command.front());
    const fs::path log = fs::temp_directory_path() / ("fedring-doctor-" + channels::random_word());
    Launch launch{{programs_ / "fedring-trainer", job_.file, "--check", "--realm", id_.realm, "--index",
                   std::to_string(id_.index), "--broker", "mqtt://127.0.0.1", "--listen", "127.0.0.1"},
                  log};
    for (const char* name : {"FEDRING_KIT", "FEDRING_PROXY", "FEDRING_BROKER_CA"})
      launch.environment[name] = "";
    Child trainer(launch);
    while (!trainer.exit_status()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::string output = trainer.output();
    fs::remove(log);
    if (!trainer.exit_status().value().clean())
      throw InputError(output.empty() ? "the trainer " + trainer.exit_status().value().text()
                                      : output.substr(0, output.size() - 1));
    job_.data ? Findings::pass("data", fmt::format("all of {}'s can be read", id_.text()))
              : Findings::skip("data", "the model needs none");
  }

  void check_command(const std::string& program) const {
    std::istringstream path(program.find('/') == std::string::npos ? job::flag_or_environment({}, "PATH")
                                                                   : ".");
    for (std::string folder; std::getline(path, folder, ':');) {
      if (::access((job_.locate(folder) / program).c_str(), X_OK) == 0)
        return Findings::skip(
            "data", fmt::format("not checked, since your command reads it; {} is installed", quote(program)));
    }
    throw InputError(fmt::format("the role's command {} is not a program here; install it, or correct PATH",
                                 quote(program)));
  }

  void check_gpu() {
    const bool needed = role().ring_settings.backend == job::Backend::nccl;
    const char* step = "GPU";
    try {
      const int count = tensor::count_gpus();
      const auto gpu = tensor::open_gpu(0);
      Findings::pass(step, fmt::format("{}; the first is {}", counted(count, "GPU"), gpu->name()));
      step = "NCCL";
      channels::Loop loop;
      channels::Nccl::open(loop, {gpu, job_.failure_timeout, [](const channels::Nccl::Loss&) {}});
      Findings::pass(step, "it loads; fedring-gpu-check tests it fully");
    } catch (const InputError& error) {
      needed ? findings_.fail(step, error.what(),
                              "install the NVIDIA driver and libnccl.so.2, or give the ring another backend")
             : Findings::skip(step, fmt::format("{}; the job does not need it", error.what()));
    }
  }

  const job::Job& job_;
  fs::path programs_;
  job::Access access_;
  std::string listen_;
  std::string advertise_;
  job::TrainerId id_;
  Findings findings_;
};

}  // namespace

int doctor(const job::Job& job, const job::Deployment& deployment, const DoctorOptions& doctor_options) {
  return Doctor(job, deployment, doctor_options).run();
}

}  // namespace fedring::orchestrator
