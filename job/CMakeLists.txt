fedring_library(job
  SOURCES access.cpp address.cpp document.cpp job.cpp names.cpp node.cpp parse.cpp parse_aggregator.cpp
          parse_optimizer.cpp parse_ring.cpp parse_topology.cpp parse_uplinks.cpp parse_workload.cpp plan.cpp
          principal.cpp range.cpp seat.cpp settings.cpp tables.cpp tensors.cpp text.cpp tier.cpp
  PUBLIC fedring_diagnostics
  PRIVATE Boost::headers nlohmann_json::nlohmann_json PkgConfig::utf8proc)
target_include_directories(fedring_job SYSTEM PRIVATE ${FEDRING_UTF8_HEADERS})
