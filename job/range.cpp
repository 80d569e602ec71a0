#include "job/range.hpp"

#include <fmt/core.h>

namespace fedring::job {

bool Range::contains(double number) const {
  return (low_end == End::included ? number >= low : number > low) &&
         (high_end == End::included ? number <= high : number < high);
}

std::string Range::text() const {
  return fmt::format("a number {} {} and {} {}", low_end == End::included ? "of at least" : "above", low,
                     high_end == End::included ? "at most" : "below", high);
}

}  // namespace fedring::job
