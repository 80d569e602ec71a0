fedring_library(orchestrator
  SOURCES child.cpp launcher.cpp local_broker.cpp plan_output.cpp progress.cpp supervised.cpp watch.cpp
  PUBLIC fedring_channels fedring_roles
  PRIVATE nlohmann_json::nlohmann_json)

file(GLOB_RECURSE simulation_sources CONFIGURE_DEPENDS simulation/*.cpp)
fedring_library(simulation
  SOURCES simulate.cpp ${simulation_sources}
  PUBLIC fedring_roles
  PRIVATE Threads::Threads)

fedring_program(fedring SOURCES main.cpp PRIVATE fedring_orchestrator fedring_simulation CLI11::CLI11)
