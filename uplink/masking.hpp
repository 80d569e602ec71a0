// The arithmetic of privacy on a delta's floats: noise, masks, and their removal from a sum. A number's noise
// and masks follow from their keys and its place in the model, so each slice can be worked on alone, and
// again with the same result. Any thread may call these functions.
#pragma once

#include <functional>

#include "roles/protocol/secure.hpp"
#include "update/codec.hpp"

namespace fedring::uplink {

/// `values` are of the wide type.
void add_noise(const roles::secure::Noise& noise, const tensor::Section& section, tensor::Out values);

/// Fills `words` from `values` times `scale`. The values are of the section's own type, and finite.
void mask(const roles::secure::Masking& masking, double scale, const tensor::Section& section,
          tensor::In values, tensor::Out words);

/// Fills `mean`, of the wide type, from each site's words. A number is NaN if its sum is beyond the sites'
/// bounds.
void unmask(const roles::secure::Unmasking& unmasking, const tensor::Section& section,
            const std::function<tensor::In(std::size_t site)>& words_of, tensor::Out mean);

}  // namespace fedring::uplink
