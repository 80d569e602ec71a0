#include "orchestrator/viewing/page.hpp"

#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>

#include "roles/protocol/wire.hpp"

// The build joins each page's files into one, and this embeds those in the program as strings.
asm(R"(
  .pushsection .rodata
  .globl fedring_page, fedring_comparison
  .hidden fedring_page, fedring_comparison
fedring_page:
  .incbin "page.html"
  .byte 0
fedring_comparison:
  .incbin "comparison.html"
  .byte 0
  .popsection
)");
extern "C" const char fedring_page[];
extern "C" const char fedring_comparison[];

namespace fedring::orchestrator {
namespace {

// In JSON a "<" can only be in a string, where its escape means the same and cannot end the script.
std::string page_with(const std::string& html, const std::string& json) {
  return boost::replace_last_copy(html, "PAGE_DATA", boost::replace_all_copy(json, "<", "\\u003c"));
}

}  // namespace

std::string page_data(const JobStatus& job_status) {
  return fmt::format(R"({{"status":{},"history":{}}})", job_status.to_json(),
                     roles::encode(job_status.history));
}

std::string page(const JobStatus& job_status, bool live) {
  return page_with(&fedring_page[0], fmt::format(R"({{"live":{},"data":{}}})", live, page_data(job_status)));
}

std::string comparison_page(const std::string& runs) { return page_with(&fedring_comparison[0], runs); }

}  // namespace fedring::orchestrator
