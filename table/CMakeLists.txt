fedring_library(table
  SOURCES archive.cpp export.cpp imports.cpp key_index.cpp optimizer.cpp row_file.cpp row_map.cpp rows.cpp schema.cpp
          table.cpp
  PUBLIC fedring_job fedring_tensor
  PRIVATE Boost::headers hwy::hwy nlohmann_json::nlohmann_json)
target_compile_options(fedring_table PRIVATE ${FEDRING_VECTORISED})
set_source_files_properties(optimizer.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # Highway includes it again by name.
