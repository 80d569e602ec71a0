// `fedring export` and `fedring import` for embedding tables. The functions print how many rows each table
// has, and throw InputError. For Redis, they become a Python module. `programs` is the folder of this
// executable.
#pragma once

#include "orchestrator/export/export.hpp"

namespace fedring::orchestrator {

struct Import {
  std::string source;
  std::string out;
  std::string site;  ///< If set, the tables are that site's local tables.
  std::string job;   ///< Whose tables in Redis.
};

bool is_url(const std::string& place);

void export_tables(const Export& request, const std::filesystem::path& programs);
void import_tables(const Import& request, const std::filesystem::path& programs);

}  // namespace fedring::orchestrator
