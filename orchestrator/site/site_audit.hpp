// An agent's audit log: what hubs have asked of the site, and what the site has run. Each trainer has an
// audit log of its own, of what it has sent.
#pragma once

#include "job/job.hpp"
#include "roles/protocol/basics.hpp"
#include "tensor/files/log_file.hpp"

namespace fedring::orchestrator {

class SiteAudit {
 public:
  struct Entry {
    const char* what = "";
    std::string job;
    roles::RunId run;
    std::string trainer;
    std::string cause;
    std::string program;
    std::string params;  ///< A JSON object.
    std::vector<std::string> command;
  };

  explicit SiteAudit(const std::filesystem::path& out) : file_(out / "audit.jsonl") {}

  /// Returns once the entry is on the disk. It goes to stderr too. Empty members are left out.
  void write(const Entry& entry);

 private:
  tensor::LogFile file_;
};

}  // namespace fedring::orchestrator
