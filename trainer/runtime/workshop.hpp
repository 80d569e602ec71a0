// What a trainer's ring and uplink share. It lives on the protocol's thread.
#pragma once

#include "trainer/model/formats.hpp"
#include "trainer/runtime/mailbox.hpp"
#include "uplink/compressor.hpp"

namespace fedring::trainer {

struct Workshop : uplink::Site {
  Mailbox& mailbox;
  const Formats& formats;
  uplink::Compressor compressor{*this};
};

}  // namespace fedring::trainer
