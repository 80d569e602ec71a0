#include "uplink/encoder.hpp"

namespace fedring::uplink {

roles::ResidualId Encoder::make_residual() {
  return std::make_shared<update::Residual>(update::Residual{memory_.take(stage_->residual_bytes())});
}

void Encoder::perform(const roles::trainer::Encode& encode) {
  if (!stage_) return loop_.post([this, encode] { keeper_.save(encode.version, {encode.update}); });
  const auto encoded = std::make_shared<update::Update>(*encode.update);
  encoded->encoded = memory_.take(slicing_.encoded_bytes());
  const roles::ResidualId next = make_residual();
  const update::Residual before = encode.residual ? *encode.residual : update::Residual{};
  loop_.offload([this, encoded, before, next] { run_stage(*stage_, slicing_, *encoded, before, *next); },
                [this, version = encode.version, encoded, next] { keeper_.save(version, {encoded, next}); });
}

}  // namespace fedring::uplink
