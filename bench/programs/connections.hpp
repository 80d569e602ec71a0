// Silences TCP connections with nftables. The calling thread must be in a network namespace of its own.
#pragma once

#include <random>

namespace fedring::bench {

/// Drops the packets of a random connection between two processes, in one direction or in both. Returns false
/// if there is no connection.
bool silence_a_connection(std::mt19937_64& random);
void end_all_silences();

}  // namespace fedring::bench
