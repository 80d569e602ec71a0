#include "orchestrator/viewing/page.hpp"

#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>

#include "roles/protocol/wire.hpp"

// The build joins the page's files into page.html, and this embeds that file in the program as a string.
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

std::string page_data(const JobStatus& job_status) {
  return fmt::format(R"({{"status":{},"history":{}}})", job_status.to_json(),
                     roles::encode(job_status.history));
}

// In JSON a "<" can only be in a string, where its escape means the same and cannot end the script.
std::string page(const JobStatus& job_status, bool live) {
  const std::string data = boost::replace_all_copy(page_data(job_status), "<", "\\u003c");
  return boost::replace_last_copy(std::string(&fedring_page[0]), "PAGE_DATA",
                                  fmt::format(R"({{"live":{},"data":{}}})", live, data));
}

}  // namespace fedring::orchestrator
