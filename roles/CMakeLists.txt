fedring_library(roles
  SOURCES aggregator_end.cpp aggregator_machine.cpp aggregator_middle.cpp aggregator_start.cpp aggregator_status.cpp
          backend_choice.cpp channel_manager.cpp commits.cpp committer.cpp committer_links.cpp compressed_text.cpp
          dashboard.cpp dispatcher.cpp events.cpp follower_machine.cpp history.cpp ledger.cpp middle_machine.cpp
          outliers.cpp participation.cpp retention.cpp ring_member.cpp roll_call.cpp row_owner.cpp selection.cpp
          shards.cpp site_reports.cpp stepper.cpp summary.cpp trainer_machine.cpp wire.cpp
  PUBLIC fedring_job
  PRIVATE Boost::headers nlohmann_json::nlohmann_json ZLIB::ZLIB)
