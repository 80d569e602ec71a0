#include "uplink/encoder.hpp"

#include <cmath>

#include "diagnostics/error.hpp"
#include "tensor/hash.hpp"
#include "update/norm.hpp"

namespace fedring::uplink {

roles::ResidualId Encoder::make_residual() {
  return std::make_shared<update::Residual>(update::Residual{memory_.take(stage_->residual_bytes())});
}

void Encoder::perform(const roles::trainer::Encode& encode) {
  if (measures_) return measure(encode);
  if (!stage_) return loop_.post([this, encode] { keeper_.save(encode.version, {encode.update}); });
  const auto encoded = std::make_shared<update::Update>(*encode.update);
  encoded->encoded = memory_.take(slicing_.encoded_bytes());
  const roles::ResidualId next = make_residual();
  const update::Residual before = encode.residual ? *encode.residual : update::Residual{};
  const auto pass = [this, encoded, before, next](const update::Slice& slice, tensor::In values) {
    run_stage(*stage_, slice, values, encoded->encoded, before, *next);
  };
  const auto keep_the_rest = [this, fragment = encode.version.fragment, before, next] {
    for (const update::Slice& slice : slicing_.live()) {
      if (slice.fragment != fragment) keep_residual(slice, before, *next);
    }
  };
  const auto save = [this, version = encode.version, encoded, next] {
    keeper_.save(version, {encoded, next});
  };
  run(encode, pass, [this, keep_the_rest, save] { loop_.offload(keep_the_rest, save); });
}

void Encoder::measure(const roles::trainer::Encode& encode) {
  const auto size = std::make_shared<roles::trainer::DeltaSize>();
  const auto squares = std::make_shared<double>();
  const auto pass = [size, squares](const update::Slice& slice, tensor::In values) {
    const tensor::Extent extent = tensor::extent_of(slice.dtype, values);
    if (!extent.is_finite)
      throw InputError(
          "its delta holds NaN or Inf, which privacy cannot carry; if a buffer has such values on purpose, "
          "make it local");
    size->largest.add(slice.kind == Kind::buffer ? roles::Magnitudes{.buffers = extent.largest}
                                                 : roles::Magnitudes{extent.largest});
    size->hash = size->hash * 3 + tensor::hash(values);
    if (slice.kind == Kind::parameter) *squares += update::sum_of_squares(slice.dtype, values);
  };
  run(encode, pass, [this, update = encode.update, size, squares] {
    size->norm = std::sqrt(*squares);
    keeper_.save({}, {update, {}, *size});
  });
}

void Encoder::run(const roles::trainer::Encode& encode, const Pass& pass, const channels::Callback& done) {
  const update::Update& update = *encode.update;
  const std::span<const update::Slice> slices = slicing_.of_fragment(encode.version.fragment);
  if (!update.whole || slices.empty()) {
    const auto run_all = [slices, pass, values = update.values] {
      for (const update::Slice& slice : slices)
        pass(slice, values.bytes().subspan(slice.offset, slice.bytes));
    };
    return loop_.offload(run_all, done);
  }
  const auto take = [this, slices, pass, done](const update::Slice& slice, const tensor::Buffer& values,
                                               const channels::Callback& more) {
    loop_.offload([pass, &slice, values] { pass(slice, values.bytes()); },
                  &slice == &slices.back() ? done : more);
  };
  update::read_in_turn(*update.whole, slices, take);
}

}  // namespace fedring::uplink
