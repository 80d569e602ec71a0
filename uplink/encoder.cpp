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
  const auto run = [this, encoded, before, next](const update::Slice& slice, tensor::In values) {
    run_stage(*stage_, slice, values, encoded->encoded, before, *next);
  };
  const auto save = [this, version = encode.version, encoded, next] {
    keeper_.save(version, {encoded, next});
  };

  if (!encoded->whole) {
    const auto run_all = [this, run, values = encoded->values] {
      for (const update::Slice& slice : slicing_.live())
        run(slice, values.bytes().subspan(slice.offset, slice.bytes));
    };
    return loop_.offload(run_all, save);
  }
  const auto take = [this, run, save](const update::Slice& slice, const tensor::Buffer& values,
                                      const channels::Callback& more) {
    const bool is_last = &slice == &slicing_.live().back();
    loop_.offload([run, &slice, values] { run(slice, values.bytes()); },
                  is_last ? channels::Callback(save) : more);
  };
  update::read_in_turn(*encoded->whole, slicing_.live(), take);
}

}  // namespace fedring::uplink
