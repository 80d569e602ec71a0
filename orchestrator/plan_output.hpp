// What `fedring plan` prints.
#pragma once

#include <span>
#include <string>

#include "job/plan.hpp"

namespace fedring::orchestrator {

/// A comment and a command line for each worker, quoted for a POSIX shell.
std::string plan_as_text(std::span<const job::Worker> workers);

std::string plan_as_json(std::span<const job::Worker> workers);

/// Quotes `word` for a POSIX shell, if it needs quoting.
std::string shell_word(const std::string& word);

/// What the job's `privacy` guarantees, and what it will spend.
void print_privacy(const job::Job& job);

}  // namespace fedring::orchestrator
