fedring_library(tensor
  SOURCES buffer.cpp file.cpp hash.cpp kernels.cpp layout.cpp safetensors.cpp
  PUBLIC fedring_diagnostics
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json PkgConfig::xxhash)
