fedring_library(diagnostics
  SOURCES error.cpp log.cpp wording.cpp
  PUBLIC fmt::fmt)
