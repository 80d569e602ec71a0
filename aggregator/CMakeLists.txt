fedring_library(aggregator
  SOURCES checkpoints.cpp chronicle.cpp fold.cpp follower.cpp gate.cpp journal.cpp layouts.cpp lead.cpp
          magnitudes.cpp mail.cpp manifest.cpp middle.cpp monitor.cpp new_realms.cpp optimizer.cpp origin.cpp
          portion.cpp shard.cpp staging.cpp store.cpp tables.cpp
  PUBLIC fedring_core
  PRIVATE Boost::headers hwy::hwy nlohmann_json::nlohmann_json)
set_source_files_properties(optimizer.cpp PROPERTIES COMPILE_OPTIONS "${FEDRING_VECTORISED}")

fedring_command(fedring-aggregator main.cpp fedring_aggregator)
