fedring_library(tensor
  SOURCES buffer.cpp file.cpp hash.cpp kernels.cpp layout.cpp safetensors.cpp strided.cpp weights.cpp
  PUBLIC fedring_diagnostics
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json PkgConfig::xxhash)
# The loops over 16-bit floats choose between two results, and are vectorised only if neither may trap.
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
