fedring_library(roles
  SOURCES aggregator/backend_choice.cpp aggregator/backoff.cpp aggregator/channel_manager.cpp
          aggregator/checkpoint_queue.cpp aggregator/commits.cpp aggregator/committer_links.cpp
          aggregator/expected_members.cpp aggregator/heartbeat_sender.cpp aggregator/idle_round_guard.cpp
          aggregator/initial_weights.cpp aggregator/machine.cpp aggregator/model_requirements.cpp
          aggregator/outliers.cpp aggregator/participation.cpp aggregator/ring_faults.cpp
          aggregator/round_commits.cpp aggregator/round_manager.cpp aggregator/round_policy.cpp
          aggregator/run_state.cpp aggregator/selection.cpp aggregator/shard_coordinator.cpp
          aggregator/status.cpp middle/machine.cpp monitoring/dashboard.cpp monitoring/events.cpp
          monitoring/history.cpp monitoring/site_reports.cpp protocol/compressed_text.cpp
          protocol/state_exchange.cpp protocol/subscriptions.cpp protocol/summary.cpp protocol/wire.cpp
          shard/dispatcher.cpp shard/worker_machine.cpp trainer/aggregator_tracker.cpp trainer/committer.cpp
          trainer/machine.cpp trainer/membership.cpp trainer/retention.cpp trainer/ring_member.cpp
          trainer/ring_result.cpp trainer/row_owner.cpp trainer/site_state.cpp trainer/stepper.cpp
          trainer/uplink_state.cpp
  PUBLIC fedring_job
  PRIVATE Boost::headers nlohmann_json::nlohmann_json ZLIB::ZLIB)
