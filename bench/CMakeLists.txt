fedring_program(bench-round SOURCES round.cpp PRIVATE fedring_orchestrator nlohmann_json::nlohmann_json)
target_compile_definitions(bench-round PRIVATE FEDRING_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(bench-round fedring fedring-aggregator fedring-trainer)
