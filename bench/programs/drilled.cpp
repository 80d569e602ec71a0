// A drill's trainer for what the synthetic model lacks. Its rounds add up as that model's do. It also saves a
// state, and says with which state each round of weights begins. It exits with status 2 if it gets the state
// of a round that is still to come, or a wrong row.
//
// Usage: bench-drilled streamed|sharded|ring-table|aggregator-table STEP_MS, with the variables that `fedring
// run` sets.
#include <algorithm>
#include <numeric>

#include "bench/programs/saved_states.hpp"
#include "tests/support/file_group.hpp"
#include "trainer/api/run.hpp"

namespace fedring::bench {
namespace {

constexpr std::uint64_t all_rows = 1001;
constexpr std::uint64_t columns = 256;
constexpr std::size_t state_words = 1 << 16;

class Drilled {
 public:
  Drilled(std::string_view kind, std::chrono::milliseconds step) : kind_(kind), step_(step) {
    std::iota(keys_.begin(), keys_.end(), 0);
    if (kind == "sharded") group_ = test::file_group("groups");
  }

  void train() {
    Run run = join(model());
    for (Round& round : run.rounds()) {
      const auto is_this_round_or_later = [&](std::uint64_t number) { return number >= round.number(); };
      if (std::ranges::any_of(trained_, is_this_round_or_later))
        throw InputError(
            fmt::format("round {} begins with the state of round {}", round.number(), trained_.front()));
      if (!run.syncs_gradients())
        fmt::print(stderr, "{} {} {}\n", state_mark, round.number(), trained_.front());
      std::ranges::fill(trained_, round.number());
      run.syncs_gradients() ? make_gradient_step(run, round) : make_local_steps(run, round);
    }
  }

 private:
  [[nodiscard]] bool has_table() const { return kind_.ends_with("table"); }

  Model model() {
    Tensor tensor{.name = "tensors.0", .shape = {all_rows, columns}};
    if (group_) {
      const std::uint64_t chunk = (all_rows + group_->size - 1) / group_->size;
      tensor.shard = {chunk * group_->rank, all_rows};
      tensor.shape.front() = std::min(chunk, all_rows - chunk * group_->rank);
    }
    global_ = gradient_ = values_ = std::vector<float>(tensor.shape.front() * columns);
    tensor.values = values_;
    tensor.gradient = gradient_;
    Model model{.tensors = {tensor}, .process_group = group_};
    model.evaluate = [this] {
      global_ = values_;
      return Evaluation{};
    };
    const auto placement =
        kind_ == "ring-table" ? Embedding::Placement::ring : Embedding::Placement::aggregator;
    if (has_table()) model.embeddings = {{"rows", dim, placement, 0, "sgd", {{"lr", 1}}}};
    const auto state = std::as_writable_bytes(std::span(trained_));
    model.save_state = [state](const Model::Allocate& allocate) {
      std::ranges::copy(state, allocate(state.size()).begin());
    };
    model.load_state = [state](std::span<const std::byte> saved) { std::ranges::copy(saved, state.begin()); };
    return model;
  }

  // A group's ranks all add the mean that their ring would have, whose weights are 1 to the group's size.
  void make_local_steps(const Run& run, Round& round) {
    const auto amount =
        group_ ? static_cast<float>(2 * group_->size + 1) / 3 : static_cast<float>(run.index() + 1);
    // With streaming, the local weights may still hold a delta for which there was no quorum.
    std::ranges::transform(global_, values_.begin(), [amount](float each) { return each + amount; });
    do {
      std::this_thread::sleep_for(step_);
      std::ignore = round.count_batch(100 * (run.index() + std::uint64_t{1}));
    } while (kind_ == "streamed" && round.end_step());
  }

  void make_gradient_step(Run& run, Round& round) {
    std::this_thread::sleep_for(step_);
    std::ranges::fill(gradient_, -static_cast<float>(run.index() + 1));
    if (has_table()) use_rows(run, round);
    if (round.count_batch(100 * (run.index() + std::uint64_t{1})))
      std::ranges::transform(values_, gradient_, values_.begin(), std::minus{});
  }

  void use_rows(Run& run, Round& round) {
    std::vector<float> rows(keys_.size() * dim);
    run.look_up(0, keys_, rows);
    if (round.wanted()) {
      kind_ == "ring-table" ? require_one_step_since_last(rows, round.number()) : require_like_tensor(rows);
      last_rows_ = rows;
      last_value_ = values_.front();
      last_round_ = round.number();
    }
    round.add_row_gradients(0, keys_, std::span(gradient_).first(rows.size()));
  }

  // The rows get the same gradients as the tensor.
  void require_like_tensor(const std::vector<float>& rows) const {
    for (const float value : rows) {
      if (std::abs(value - values_.front()) > slack)
        throw InputError(fmt::format("a row has {}, and the tensor {}", value, values_.front()));
    }
  }

  // A ring's dead member takes its rows' steps with it, so a row may fall behind the tensor.
  void require_one_step_since_last(const std::vector<float>& rows, std::uint64_t round) const {
    constexpr float largest_amount = 3;
    if (last_rows_.empty() || round != last_round_ + 1) return;
    std::vector<float> steps(rows.size());
    std::ranges::transform(rows, last_rows_, steps.begin(), std::minus{});
    const auto [least, most] = std::ranges::minmax(steps);
    if (least < 0 || (most < slack && values_.front() > last_value_) || most > largest_amount + slack)
      throw InputError(fmt::format("in round {} the rows moved by {} to {}", last_round_, least, most));
  }

  static constexpr float slack = 0.25;
  static constexpr std::size_t dim = 16;

  std::string kind_;
  std::chrono::milliseconds step_;
  std::optional<ProcessGroup> group_;
  std::vector<float> values_;
  std::vector<float> gradient_;
  std::vector<float> global_;
  std::vector<float> last_rows_;
  float last_value_ = 0;
  std::uint64_t last_round_ = 0;  // That of the two above.
  std::vector<std::int64_t> keys_ = std::vector<std::int64_t>(5000);
  std::vector<std::uint64_t> trained_ =
      std::vector<std::uint64_t>(state_words);  // The last round that was begun.
};

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] {
    if (argc != 3) return fedring::status_bad_input;
    fedring::bench::Drilled(argv[1], std::chrono::milliseconds(std::stoi(argv[2]))).train();
    return fedring::status_done;
  });
}
