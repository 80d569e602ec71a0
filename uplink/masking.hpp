// The arithmetic of privacy on a delta's floats: noise, masks, and their removal from a sum. A number's noise
// and masks follow from their keys and its place in the model, so each slice can be worked on alone, and
// again with the same result. Any thread may call these functions.
#pragma once

#include "roles/protocol/secure.hpp"
#include "update/codec.hpp"

namespace fedring::uplink {

/// `values` are of the wide type.
void add_noise(const roles::secure::Noise& noise, const tensor::Section& section, tensor::Out values);

/// Fills `words` from `values` times `scale`. The values are of the section's own type, and finite.
void mask(const roles::secure::Masking& masking, double scale, const tensor::Section& section,
          tensor::In values, tensor::Out words);

/// Adds one site's masked words to a sum.
void add_words(tensor::Out sum, tensor::In words);

/// Fills `mean`, of the wide type, from the masked sum. A number is NaN if its sum is beyond the sites'
/// bounds.
void unmask(const roles::secure::Unmasking& unmasking, const tensor::Section& section, tensor::In sum,
            tensor::Out mean);

/// Makes the next model from a masked sum, with the bits that an aggregator's FedAvg gives. The masked sum is
/// at the start of `next`, and is overwritten. The section's type is its wide type.
void add_unmasked(const roles::secure::Unmasking& unmasking, const tensor::Section& section, tensor::Out next,
                  tensor::In before);

}  // namespace fedring::uplink
