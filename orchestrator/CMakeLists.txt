fedring_library(orchestrator
  SOURCES child.cpp launcher.cpp local_broker.cpp plan_output.cpp progress.cpp watch.cpp
  PUBLIC fedring_channels fedring_roles
  PRIVATE nlohmann_json::nlohmann_json)

fedring_program(fedring SOURCES main.cpp PRIVATE fedring_orchestrator CLI11::CLI11)
