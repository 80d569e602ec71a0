#include "orchestrator/viewing/page.hpp"

#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>

#include "roles/protocol/wire.hpp"

// The build puts the page's files together, and this makes them a string in the program.
asm(R"(
  .pushsection .rodata
  .globl fedring_page
  .hidden fedring_page
fedring_page:
  .incbin "page.html"
  .byte 0
  .popsection
)");
extern "C" const char fedring_page[];

namespace fedring::orchestrator {

std::string page_data(const Picture& picture) {
  return fmt::format(R"({{"status":{},"history":{}}})", picture.to_json(), roles::encode(picture.history));
}

// In JSON a "<" can only be in a string, where its escape means the same and cannot end the script.
std::string page(const Picture& picture, bool live) {
  const std::string data = boost::replace_all_copy(page_data(picture), "<", "\\u003c");
  return boost::replace_last_copy(std::string(&fedring_page[0]), "PICTURE",
                                  fmt::format(R"({{"live":{},"picture":{}}})", live, data));
}

}  // namespace fedring::orchestrator
