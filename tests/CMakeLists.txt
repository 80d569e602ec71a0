find_package(Catch2 REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(valijson REQUIRED)
include(Catch)

add_compile_options(-O0) # Tests compile in half the time.

fedring_library(test_support
  SOURCES support/deployment.cpp support/files.cpp support/jobs.cpp support/main.cpp support/reference.cpp
          support/relay.cpp
  PUBLIC Catch2::Catch2 fedring_orchestrator nlohmann_json::nlohmann_json)
target_compile_definitions(fedring_test_support PRIVATE
  FEDRING_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" FEDRING_SOURCE="${PROJECT_SOURCE_DIR}")
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # It compiles Catch2 itself.
if(CMAKE_CXX_FLAGS MATCHES "sanitize")
  target_compile_definitions(fedring_test_support PRIVATE FEDRING_SANITIZED)
endif()

fedring_program(scripted-trainer SOURCES support/scripted_trainer.cpp PRIVATE fedring_core)
fedring_program(sharded-trainer SOURCES support/sharded_trainer.cpp PRIVATE fedring_core)
fedring_program(stateful-trainer SOURCES support/stateful_trainer.cpp PRIVATE fedring_core)
fedring_program(study-trainer SOURCES support/study_trainer.cpp PRIVATE fedring_core nlohmann_json::nlohmann_json)
fedring_program(table-trainer SOURCES support/table_trainer.cpp PRIVATE fedring_core)
add_library(missed-wake-ups MODULE support/missed_wake_ups.cpp)

fedring_library(fuzz_targets
  SOURCES fuzz/connections.cpp fuzz/entry.cpp fuzz/harness.cpp fuzz/messages.cpp fuzz/stored_files.cpp fuzz/user_files.cpp
  PUBLIC fedring_aggregator fedring_builtin fedring_orchestrator
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
target_compile_definitions(fedring_fuzz_targets PRIVATE FEDRING_RELEASED="${CMAKE_CURRENT_SOURCE_DIR}/fixtures/0.1.0")
set_source_files_properties(fuzz/entry.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # The fuzzer has it too.
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  fedring_program(fuzzer SOURCES fuzz/entry.cpp PRIVATE fedring_fuzz_targets -fsanitize=fuzzer)
endif()

# fedring_tests(FOLDER libraries...) makes one program of the folder's tests.
function(fedring_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  fedring_program(${folder}-tests SOURCES ${sources} PRIVATE fedring_test_support ${ARGN})
  catch_discover_tests(${folder}-tests TEST_PREFIX "${folder}/")
endfunction()

fedring_tests(tensor rapidcheck)
fedring_tests(job valijson)
fedring_tests(table)
fedring_tests(update hwy::hwy rapidcheck)
fedring_tests(roles)
fedring_tests(channels fedring_conformance rapidcheck)
fedring_tests(aggregator fedring_aggregator)
fedring_tests(trainer fedring_builtin ZLIB::ZLIB)
fedring_tests(uplink)
fedring_tests(orchestrator fedring_simulation)
fedring_tests(fuzz fedring_fuzz_targets)
fedring_tests(system)
add_dependencies(system-tests fedring fedring-aggregator fedring-trainer
  scripted-trainer sharded-trainer stateful-trainer study-trainer table-trainer)

if(TARGET fedring_cuda_headers)
  add_library(cuda-double SHARED gpu_double/driver.cpp)
  add_library(nccl-double SHARED gpu_double/nccl.cpp)
  target_compile_options(cuda-double PRIVATE -O2) # They compute on whole models.
  target_compile_options(nccl-double PRIVATE -O2)
  target_include_directories(cuda-double PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(cuda-double PUBLIC fedring_cuda_headers Threads::Threads)
  target_link_libraries(nccl-double PRIVATE cuda-double)
  set_target_properties(cuda-double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  set_target_properties(nccl-double PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  set_target_properties(cuda-double nccl-double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpu-double)
  fedring_program(gpu-trainer SOURCES gpu_double/trainer.cpp PRIVATE fedring_core fedring_cuda_headers)
  fedring_program(large-gpu-trainer SOURCES gpu_double/large_trainer.cpp PRIVATE fedring_core)
  add_dependencies(system-tests fedring-gpu-check gpu-trainer large-gpu-trainer nccl-double)
  target_compile_definitions(system-tests PRIVATE FEDRING_GPU_DOUBLE)
endif()
