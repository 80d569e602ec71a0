fedring_library(trainer
  SOURCES constants.cpp drift.cpp driver.cpp embeddings.cpp formats.cpp gradients.cpp local_tables.cpp mailbox.cpp packer.cpp
          program_state.cpp pull.cpp push.cpp replica.cpp ring.cpp round_report.cpp row_traffic.cpp run.cpp session.cpp
          setup.cpp stockroom.cpp user_tensors.cpp
  PUBLIC fedring_uplink
  PRIVATE Threads::Threads)

fedring_library(builtin
  SOURCES builtin/blas_kernels.cpp builtin/csv.cpp builtin/csv_records.cpp builtin/data_file.cpp builtin/data_record.cpp
          builtin/dataset.cpp builtin/idx.cpp builtin/mlp.cpp builtin/optimizer.cpp builtin/programs.cpp builtin/random.cpp
          builtin/split.cpp
  PUBLIC fedring_core
  PRIVATE Boost::headers PkgConfig::openblas ZLIB::ZLIB)
target_compile_options(fedring_builtin PRIVATE ${FEDRING_VECTORISED})

fedring_command(fedring-trainer main.cpp fedring_builtin)
