fedring_library(job
  SOURCES access.cpp accountant.cpp address.cpp job.cpp names.cpp parse/aggregator.cpp parse/document.cpp parse/node.cpp
          parse/optimizer.cpp parse/parse.cpp parse/privacy.cpp parse/ring.cpp
          parse/streaming.cpp parse/study.cpp parse/topology.cpp parse/uplinks.cpp
          parse/workload.cpp plan.cpp principal.cpp range.cpp settings.cpp tables.cpp tensors.cpp text.cpp
          tier.cpp trainer_index.cpp
  PUBLIC fedring_diagnostics
  PRIVATE Boost::headers nlohmann_json::nlohmann_json PkgConfig::utf8proc)
target_include_directories(fedring_job SYSTEM PRIVATE ${FEDRING_UTF8_HEADERS})
