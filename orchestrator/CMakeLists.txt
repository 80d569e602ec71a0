fedring_library(orchestrator
  SOURCES doctor/connections.cpp doctor/doctor.cpp export/checkpoint.cpp export/pretrained.cpp export/tables.cpp
          flame/import.cpp flame/topology.cpp init.cpp planning/advice.cpp planning/estimate.cpp
          plan_output.cpp provision/broker.cpp provision/broker_settings.cpp provision/provision.cpp python.cpp
          run/child.cpp run/launcher.cpp run/local_broker.cpp run/local_environment.cpp run/rendezvous.cpp
          run/supervised.cpp site/agent.cpp site/param_rules.cpp site/policy.cpp site/site_audit.cpp
          site/site_job.cpp viewing/commands.cpp
          viewing/dashboard_server.cpp viewing/job_status.cpp viewing/logged_run.cpp viewing/metrics.cpp
          viewing/page.cpp viewing/progress.cpp viewing/report.cpp viewing/text.cpp viewing/viewer.cpp
  PUBLIC fedring_core
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)
target_compile_options(fedring_orchestrator PRIVATE -O1) # No tensor passes through it, and it compiles a quarter faster.

foreach(file job.json train_numpy.py train_torch.py)
  cmake_path(GET file STEM name)
  file(READ starter/${file} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS starter/${file})
endforeach()
configure_file(starter/texts.hpp.in starter_texts.hpp @ONLY)
target_include_directories(fedring_orchestrator PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

file(READ ${FEDRING_CHART_JS} chart_library)
foreach(file style.css format.js topology.js charts.js main.js comparison.js)
  cmake_path(GET file STEM name)
  file(READ viewing/page/${file} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS viewing/page/${file})
endforeach()
configure_file(viewing/page/page.html page.html @ONLY)
configure_file(viewing/page/comparison.html comparison.html @ONLY)
set_source_files_properties(viewing/page.cpp PROPERTIES
  OBJECT_DEPENDS "${CMAKE_CURRENT_BINARY_DIR}/page.html;${CMAKE_CURRENT_BINARY_DIR}/comparison.html"
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_BINARY_DIR})

file(GLOB_RECURSE simulation_sources CONFIGURE_DEPENDS simulation/*.cpp)
fedring_library(simulation
  SOURCES ${simulation_sources}
  PUBLIC fedring_core)
# The trainer's machine and the aggregator's have the same names for their parts, so their users are compiled apart.
set_target_properties(fedring_simulation PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${simulation_sources} PROPERTIES UNITY_GROUP hub)
list(FILTER simulation_sources INCLUDE REGEX "/(trainer_process|disk|streaming_user|simulated_(ring|rows|uplink|user))\\.cpp$")
set_source_files_properties(${simulation_sources} PROPERTIES UNITY_GROUP trainer)

fedring_command(fedring main.cpp fedring_orchestrator fedring_simulation)
