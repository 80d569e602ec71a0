fedring_library(uplink
  SOURCES assembly.cpp audit.cpp downloads.cpp encoder.cpp heartbeat.cpp kit_credentials.cpp masking.cpp notices.cpp
          release_file.cpp
          primitives.cpp queries.cpp rewinds.cpp route.cpp state_files.cpp state_keeper.cpp uplink.cpp
  PUBLIC fedring_channels fedring_roles fedring_table
  PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(masking.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
