fedring_library(aggregator
  SOURCES checkpoint/best_files.cpp checkpoint/checkpoints.cpp checkpoint/event_log.cpp checkpoint/init_model.cpp
          checkpoint/manifest.cpp checkpoint/model_file.cpp checkpoint/origin.cpp checkpoint/privacy_ledger.cpp
          checkpoint/sum_files.cpp
          monitoring/history_publisher.cpp monitoring/monitor.cpp process/coordinator.cpp
          process/middle.cpp process/mqtt_mapping.cpp process/new_realms.cpp process/shard_worker.cpp
          rules/choice.cpp rules/magnitudes.cpp rules/optimizer.cpp rules/program_rule.cpp rules/slice_aggregator.cpp
          rules/trimmed_mean.cpp rules/weighted_mean.cpp shard/acceptor.cpp
          shard/frozen_file.cpp shard/layouts.cpp shard/shard.cpp shard/shard_layout.cpp shard/staging.cpp
          shard/store.cpp shard/tables.cpp
  PUBLIC fedring_core
  PRIVATE Boost::headers hwy::hwy nlohmann_json::nlohmann_json)
set_source_files_properties(rules/optimizer.cpp rules/trimmed_mean.cpp PROPERTIES COMPILE_OPTIONS "${FEDRING_VECTORISED}")

fedring_command(fedring-aggregator main.cpp fedring_aggregator)
