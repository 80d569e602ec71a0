fedring_library(roles
  SOURCES aggregator/heartbeat_sender.cpp aggregator/machine.cpp aggregator/membership/backend_choice.cpp
          aggregator/membership/backoff.cpp aggregator/membership/channel_manager.cpp
          aggregator/membership/committer_links.cpp aggregator/membership/expected_members.cpp
          aggregator/membership/model_requirements.cpp aggregator/membership/ring_faults.cpp
          aggregator/requests/secure_sum.cpp aggregator/requests/site_agents.cpp
          aggregator/requests/sums.cpp aggregator/rounds/best_model.cpp
          aggregator/rounds/evaluations.cpp
          aggregator/rounds/commits.cpp aggregator/rounds/idle_round_guard.cpp aggregator/rounds/outliers.cpp
          aggregator/rounds/participation.cpp aggregator/rounds/round_commits.cpp
          aggregator/rounds/round_manager.cpp aggregator/rounds/round_policy.cpp
          aggregator/rounds/run_state.cpp aggregator/rounds/secure_round.cpp aggregator/rounds/selection.cpp
          aggregator/shards/checkpoint_queue.cpp aggregator/shards/initial_weights.cpp
          aggregator/shards/shard_coordinator.cpp aggregator/status.cpp middle/machine.cpp
          monitoring/dashboard.cpp monitoring/events.cpp monitoring/history.cpp monitoring/site_reports.cpp
          protocol/compressed_text.cpp protocol/pooled.cpp protocol/requests.cpp
          protocol/state_exchange.cpp protocol/subscriptions.cpp
          protocol/summary.cpp protocol/wire.cpp secure/collector.cpp secure/encoding.cpp secure/party.cpp
          secure/terms.cpp shard/dispatcher.cpp shard/worker_machine.cpp
          trainer/aggregator_tracker.cpp trainer/committer.cpp trainer/machine.cpp trainer/membership.cpp
          trainer/retention.cpp trainer/ring_member.cpp trainer/ring_result.cpp trainer/row_owner.cpp
          trainer/secure_commit.cpp trainer/site_state.cpp trainer/stepper.cpp trainer/uplink_state.cpp
  PUBLIC fedring_job
  PRIVATE Boost::headers nlohmann_json::nlohmann_json ZLIB::ZLIB)
