fedring_library(table
  SOURCES archive.cpp export.cpp key_index.cpp optimizer.cpp row_file.cpp row_map.cpp rows.cpp schema.cpp table.cpp
  PUBLIC fedring_job fedring_tensor
  PRIVATE Boost::headers hwy::hwy nlohmann_json::nlohmann_json)
set_source_files_properties(optimizer.cpp row_map.cpp rows.cpp schema.cpp table.cpp PROPERTIES COMPILE_OPTIONS "${FEDRING_VECTORISED}")
