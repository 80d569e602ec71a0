fedring_library(uplink
  SOURCES assembly.cpp audit.cpp downloads.cpp encoder.cpp heartbeat.cpp kit_credentials.cpp manifest_file.cpp
          masking.cpp notices.cpp primitives.cpp queries.cpp release_file.cpp rewinds.cpp route.cpp state_files.cpp
          state_keeper.cpp uplink.cpp words.cpp
  PUBLIC fedring_channels fedring_roles fedring_table
  PRIVATE Boost::headers hwy::hwy nlohmann_json::nlohmann_json)
set_source_files_properties(words.cpp PROPERTIES COMPILE_OPTIONS "${FEDRING_VECTORISED}")
