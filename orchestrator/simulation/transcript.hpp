// What the machines do, in words. Heartbeats are left out.
#pragma once

#include "orchestrator/simulation/world.hpp"
#include "roles/aggregator_io.hpp"
#include "roles/trainer_io.hpp"

namespace fedring::simulation {

void transcribe(World& world, const std::string& who, const roles::trainer::Action& action);
void transcribe(World& world, const std::string& who, const roles::aggregator::Action& action);
void transcribe(World& world, const std::string& who, const roles::events::Event& event);

}  // namespace fedring::simulation
