fedring_library(trainer
  SOURCES constants.cpp drift.cpp driver.cpp embeddings.cpp formats.cpp gradients.cpp local_tables.cpp mailbox.cpp packer.cpp
          program_state.cpp pull.cpp push.cpp replica.cpp ring.cpp round_report.cpp row_traffic.cpp run.cpp session.cpp
          setup.cpp stockroom.cpp user_tensors.cpp
  PUBLIC fedring_uplink
  PRIVATE Threads::Threads)

fedring_library(builtin
  SOURCES builtin/csv.cpp builtin/csv_records.cpp builtin/data_file.cpp builtin/data_record.cpp builtin/dataset.cpp
          builtin/idx.cpp builtin/mlp.cpp builtin/optimizer.cpp builtin/programs.cpp builtin/random.cpp builtin/split.cpp
  PUBLIC fedring_trainer
  PRIVATE Boost::headers PkgConfig::openblas ZLIB::ZLIB)
set_source_files_properties(builtin/mlp.cpp builtin/optimizer.cpp builtin/programs.cpp
  PROPERTIES COMPILE_OPTIONS "${FEDRING_VECTORISED}")

fedring_program(fedring-trainer SOURCES main.cpp PRIVATE fedring_builtin CLI11::CLI11)
