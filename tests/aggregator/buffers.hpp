#pragma once

#include "tensor/buffer.hpp"

namespace fedring::test {

/// `count` floats that are 1 to 7 times `value`, over and over.
inline tensor::Buffer filled(std::size_t count, float value) {
  tensor::Buffer buffer = tensor::Buffer::unpooled(count * sizeof(float));
  for (std::size_t i = 0; i < count; ++i) buffer.floats()[i] = value * static_cast<float>(i % 7 + 1);
  return buffer;
}

}  // namespace fedring::test
