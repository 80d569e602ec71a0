// Adam, which is AdamW without its decay.
#pragma once

#include "job/optimizers/adamw.hpp"

namespace fedring::job {

struct Adam : AdamW {
  static constexpr const char* name = "adam";

  Adam() : AdamW{.weight_decay = 0} {}

  Keys keys() {
    Keys all = AdamW::keys();
    all.pop_back();
    return all;
  }
};

}  // namespace fedring::job
