cmake_minimum_required(VERSION 3.25)
project(fedring VERSION 0.1.0 LANGUAGES C CXX)

option(FEDRING_TESTS "Build the tests and benchmarks" OFF)
option(FEDRING_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(diagnostics)
add_subdirectory(tensor)
add_subdirectory(job)
add_subdirectory(roles)
add_subdirectory(channels)
add_subdirectory(aggregator)
add_subdirectory(trainer)
add_subdirectory(orchestrator)

if(FEDRING_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
