// OUT/privacy.json, which says what a job's noisy sums have spent. The file is no part of any checkpoint, so
// nothing is refunded when the job goes back to one. Calls block.
#pragma once

#include "job/accountant.hpp"

namespace fedring::aggregator {

/// Throws InputError if the file is damaged, or if it is missing although `has_trained`.
job::Spending read_spending(const std::filesystem::path& out, bool has_trained);
/// Returns once the file would survive a power cut.
void write_spending(const std::filesystem::path& out, const job::Spending& spending);

}  // namespace fedring::aggregator
