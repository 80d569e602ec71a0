// The command-line handling that all programs share. This header brings in CLI11, so only a main.cpp includes
// it.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

#include "diagnostics/error.hpp"

namespace fedring {

/// Returns false if the user only asked for help or the version, which has then been printed.
/// Throws InputError for bad usage.
inline bool parse_command_line(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", "fedring " FEDRING_VERSION);
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    throw InputError(app.get_name() + ": " + error.what() + "; see --help");
  }
}

}  // namespace fedring
