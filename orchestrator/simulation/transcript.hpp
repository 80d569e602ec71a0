// What the machines do, in words. Heartbeats are left out.
#pragma once

#include "orchestrator/simulation/world/world.hpp"
#include "roles/aggregator/io.hpp"
#include "roles/trainer/io.hpp"

namespace fedring::simulation {

void transcribe(World& world, const std::string& who, const roles::trainer::Action& action);
void transcribe(World& world, const std::string& who, const roles::aggregator::Action& action);
void transcribe(World& world, const std::string& who, const roles::events::Event& event);

}  // namespace fedring::simulation
