fedring_library(trainer
  SOURCES api/current_round.cpp api/metrics.cpp api/replica.cpp api/round_report.cpp api/run.cpp api/script_config.cpp
          api/sum_calls.cpp embedding/embedding_shard.cpp
          embedding/embeddings.cpp embedding/local_tables.cpp embedding/row_traffic.cpp embedding/saved_tables.cpp
          group/group.cpp group/local_shards.cpp group/rank_links.cpp group/sharded_site.cpp model/constants.cpp
          model/formats.cpp model/frozen_tensors.cpp model/local_model.cpp model/model_port.cpp model/program_state.cpp
          model/user_tensors.cpp runtime/driver.cpp runtime/inquiry.cpp runtime/mailbox.cpp runtime/requests.cpp
          runtime/session.cpp runtime/setup.cpp
          sync/drift.cpp sync/frozen_broadcast.cpp sync/gradient_sync.cpp sync/gradients.cpp sync/pull.cpp sync/push.cpp
          sync/ring.cpp sync/step_sync.cpp sync/streaming_sync.cpp sync/weight_sync.cpp
  PUBLIC fedring_uplink
  PRIVATE Boost::headers nlohmann_json::nlohmann_json Threads::Threads)

fedring_library(builtin
  SOURCES builtin/blas_kernels.cpp builtin/csv.cpp builtin/csv_records.cpp builtin/data_file.cpp
          builtin/data_record.cpp builtin/dataset.cpp builtin/idx.cpp builtin/mlp.cpp builtin/optimizer.cpp
          builtin/programs.cpp builtin/random.cpp builtin/split.cpp
  PUBLIC fedring_core
  PRIVATE Boost::headers PkgConfig::openblas ZLIB::ZLIB)
target_compile_options(fedring_builtin PRIVATE ${FEDRING_VECTORISED})

fedring_command(fedring-trainer main.cpp fedring_builtin)
