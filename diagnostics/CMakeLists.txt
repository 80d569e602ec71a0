fedring_library(diagnostics
  SOURCES error.cpp log.cpp wording.cpp
  PUBLIC fmt::fmt
  PRIVATE spdlog::spdlog)
target_compile_definitions(fedring_diagnostics PUBLIC FEDRING_VERSION="${PROJECT_VERSION}")
