#include "uplink/downloads.hpp"

#include "tests/support/catch.hpp"

namespace fedring::uplink {
namespace {

class NoFrozenTensors final : public FrozenStore {
  void read(std::uint64_t, const tensor::Buffer&, channels::Callback) override {}
  void overwrite(std::uint64_t, const tensor::Buffer&, channels::Callback) override {}
};

/// A committer of a `topk` job that holds a model of 16 zeros, and begins to download the next.
class SparseDownload {
 public:
  explicit SparseDownload(bool is_encrypted) {
    downloads_.begin_model({.candidate = {1}});
    receive(1, std::string(slice().bytes, '\0'), false);
    downloads_.take({.model_hash = 7});
    part_.is_encrypted = is_encrypted;
    if (is_encrypted) part_.key = {1, 2, 3, 4};
    downloads_.begin_model(part_);
  }

  /// Receives a delta that adds 3 to the number with this index.
  void receive_delta(char index) {
    downloads_.note_part(0, part_);
    std::string delta{0, 0, '\x80', '\x3F', 3, index, 0};
    const tensor::Out bytes = std::as_writable_bytes(std::span(delta));
    if (part_.key) channels::cipher_for(*part_.key, slice(), true).apply(bytes, bytes);
    receive(2, delta, true);
  }

  [[nodiscard]] bool is_whole() const { return downloads_.is_whole(part_); }
  [[nodiscard]] const std::string& refusal() const { return refusal_; }

  std::vector<float> take() {
    const roles::ModelId model = downloads_.take({});
    const auto* numbers = reinterpret_cast<const float*>(model->live.bytes().data());
    return {numbers, numbers + 16};
  }

 private:
  [[nodiscard]] const update::Slice& slice() const { return downloads_.slicing(0)[0]; }

  void receive(std::uint64_t tag, const std::string& bytes, bool is_encoded) {
    const auto destination = downloads_.land(0, tag, slice(), is_encoded).value();
    REQUIRE(destination.place.size() == bytes.size());
    std::ranges::copy(std::as_bytes(std::span(bytes)), destination.place.bytes().begin());
    destination.arrived([] {});
    for (const auto& [work, done] : std::exchange(offloaded_, {})) {
      REQUIRE_NOTHROW(work());
      done();
    }
  }

  update::ModelLayout layout_{{{"w", Dtype::f32, {16}}}};
  NoFrozenTensors frozen_;
  roles::ModelPart part_{.candidate = {2}, .delta_base = 7};
  std::vector<std::pair<channels::Callback, channels::Callback>> offloaded_;
  std::string refusal_;
  Downloads downloads_{
      {update::Slicing(layout_, {.codec = update::Codec::topk})},
      ModelMemory::whole(layout_, {}, frozen_),
      {.completed = [] {},
       .offload = [this](const auto& work, const auto& done) { offloaded_.emplace_back(work, done); },
       .refused = [this](std::size_t, const std::string& cause) { refusal_ = cause; }}};
};

}  // namespace

TEST_CASE("a malformed download is refused and its slice may come again") {
  const bool is_encrypted = GENERATE(false, true);
  SparseDownload download(is_encrypted);
  if (is_encrypted) {
    download.receive_delta(16);
    CHECK(download.refusal() == "an encoded slice is malformed");
  } else {
    CHECK_THROWS_AS(download.receive_delta(16), ProtocolError);
  }
  REQUIRE_FALSE(download.is_whole());

  download.receive_delta(15);
  REQUIRE(download.is_whole());
  std::vector<float> expected(16);
  expected.back() = 3;
  CHECK(download.take() == expected);
}

}  // namespace fedring::uplink
