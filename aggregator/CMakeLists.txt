fedring_library(aggregator
  SOURCES checkpoints.cpp fold.cpp follower.cpp journal.cpp layouts.cpp lead.cpp monitor.cpp origin.cpp portion.cpp
          shard.cpp staging.cpp store.cpp
  PUBLIC fedring_channels fedring_roles
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)

fedring_program(fedring-aggregator SOURCES main.cpp PRIVATE fedring_aggregator CLI11::CLI11)
