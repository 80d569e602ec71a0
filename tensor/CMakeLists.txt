fedring_library(tensor
  SOURCES buckets.cpp buffer.cpp files/bulk_file.cpp files/file.cpp files/log_file.cpp files/safetensors.cpp
          hash.cpp host.cpp kernels.cpp layout.cpp strided.cpp
  PUBLIC fedring_diagnostics ${CMAKE_DL_LIBS}
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json PkgConfig::xxhash)
# The loops over 16-bit floats choose between two results, and are vectorised only if neither may trap.
set_source_files_properties(host.cpp kernels.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

add_subdirectory(cuda)
