// Text files as editors and spreadsheets save them.
#pragma once

#include <string>
#include <string_view>

namespace fedring::job {

/// Turns a file's bytes into UTF-8 with "\n" line ends and no byte-order mark. Reads UTF-8 and UTF-16, and
/// takes anything else for Windows-1252. Throws InputError, with the cause alone, if the bytes are not text.
std::string decode_text(std::string bytes);

/// The key by which a column's or a class's name is compared. Case, surrounding spaces and the way in which
/// Unicode spells a character make no difference to the key. `name` is UTF-8.
std::string match_key(std::string_view name);

}  // namespace fedring::job
