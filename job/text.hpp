// Text files as editors and spreadsheets save them.
#pragma once

#include <string>
#include <string_view>

namespace fedring::job {

/// Turns a file's bytes into UTF-8 with "\n" line ends and no byte-order mark. Reads UTF-8 and UTF-16, and
/// takes anything else for Windows-1252. Throws InputError, with the cause alone, if it is not text.
std::string decode_text(std::string bytes);

/// What a column or class name is compared by. Case, surrounding spaces and the way in which Unicode spells
/// a character make no difference to it. `name` is UTF-8.
std::string match_key(std::string_view name);

}  // namespace fedring::job
