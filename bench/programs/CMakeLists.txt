fedring_library(drill SOURCES chaos.cpp connections.cpp delay_line.cpp drill.cpp hosts.cpp layers.cpp
  PUBLIC fedring_orchestrator nlohmann_json::nlohmann_json)
add_dependencies(fedring_drill fedring fedring-aggregator fedring-trainer bench-drilled)

foreach(name link recovery soak steps streaming)
  fedring_program(bench-${name} SOURCES ${name}.cpp PRIVATE fedring_drill)
  target_compile_options(bench-${name} PRIVATE -O1) # It times other processes.
endforeach()
fedring_program(bench-chaos SOURCES chaos_jobs.cpp PRIVATE fedring_drill)
fedring_program(bench-drilled SOURCES drilled.cpp PRIVATE fedring_core)
fedring_program(bench-coders SOURCES coders.cpp PRIVATE fedring_update)
fedring_program(bench-table SOURCES table.cpp PRIVATE fedring_core)
fedring_program(bench-sleeper SOURCES sleeper.cpp PRIVATE fedring_drill)
add_dependencies(bench-steps bench-sleeper)

add_test(NAME "system/a short chaos run adds up to its event log" COMMAND bench-chaos 50)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
find_library(GLOO_LIBRARY gloo)
if(MPI_FOUND AND GLOO_LIBRARY)
  fedring_program(bench-allreduce SOURCES allreduce.cpp PRIVATE fedring_conformance fedring_orchestrator ${GLOO_LIBRARY})
  fedring_program(bench-allreduce-mpi SOURCES allreduce_mpi.cpp PRIVATE fedring_core MPI::MPI_CXX)
endif()
