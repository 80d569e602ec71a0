#include "orchestrator/site/site_audit.hpp"

#include "channels/runtime/loop.hpp"
#include "diagnostics/log.hpp"
#include "roles/protocol/json_codec.hpp"

namespace fedring::orchestrator {

void SiteAudit::write(const Entry& entry) {
  constexpr int audit_version = 1;
  roles::codec::Json line{{"what", entry.what},
                          {"job", entry.job},
                          {"run", entry.run.value},
                          {"time", job::in_seconds(channels::calendar_time())},
                          {"version", audit_version}};
  if (!entry.trainer.empty()) line["trainer"] = entry.trainer;
  if (!entry.cause.empty()) line["cause"] = entry.cause;
  if (!entry.program.empty()) line["program"] = entry.program;
  if (!entry.params.empty()) line["params"] = roles::codec::parse(entry.params);
  if (!entry.command.empty()) line["command"] = entry.command;
  file_.append(roles::codec::dump(line) + '\n');
  file_.sync();
  log::info("job {}: {}{}{}", entry.job, entry.trainer.empty() ? "" : entry.trainer + " ", entry.what,
            entry.cause.empty() ? "" : ": " + entry.cause);
}

}  // namespace fedring::orchestrator
