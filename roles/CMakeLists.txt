fedring_library(roles
  SOURCES aggregator_machine.cpp channel_manager.cpp commits.cpp committer.cpp dashboard.cpp events.cpp ring_member.cpp
          roll_call.cpp summary.cpp trainer_machine.cpp wire.cpp
  PUBLIC fedring_job
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
