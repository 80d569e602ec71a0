fedring_library(roles
  SOURCES aggregator_machine.cpp backend_choice.cpp channel_manager.cpp commits.cpp committer.cpp dashboard.cpp events.cpp ring_member.cpp
          roll_call.cpp stepper.cpp summary.cpp trainer_machine.cpp wire.cpp
  PUBLIC fedring_job
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
