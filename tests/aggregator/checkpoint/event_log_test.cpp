#include "aggregator/checkpoint/event_log.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::aggregator {
namespace {

std::string line(const std::string& event, int round) {
  return test::json{{"event", event}, {"round", round}}.dump() + '\n';
}

}  // namespace

TEST_CASE("the event log has each round once after a restart") {
  const std::string old = line("join", 0) + line("round", 1);
  const std::string second = line("eval", 1) + line("round", 2);
  const auto [before, after] = GENERATE_REF(Catch::Generators::table<std::string, std::string>({
      {second, second},
      {line("join", 3), line("join", 3) + second},
      {second.substr(0, second.size() - 5), second},
      {second + line("eval", 2) + line("round", 3) + line("leave", 4) + "{\"ev", second + line("leave", 4)},
      {second + line("eval", 2) + line("done", 2), second + line("eval", 2) + line("done", 2)},
  }));
  const test::TempFolder out;
  const auto path = out.write("events.jsonl", old + before);
  const EventLogMark mark{old.size(), {R"({"event":"eval","round":1})", R"({"event":"round","round":2})"}};
  EventLog(path, {2}, mark).append(std::vector<std::string>{"next"});
  CHECK(test::read_file(path) == old + after + "next\n");
}

}  // namespace fedring::aggregator
