// Pieces of messages for people: quoted input, suggestions, lists and amounts.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fedring {

/// `text` with its control characters and changes of direction escaped, safe for a terminal.
std::string printable(std::string_view text);

/// The start of `text`, in at most `most` bytes, ending between two UTF-8 characters.
std::string_view clipped(std::string_view text, std::size_t most);

/// `text` in double quotes, printable, and cut short if it is long.
std::string quote(std::string_view text);

/// "a, b, c", cut short after `most` items.
std::string listing(std::span<const std::string> items, std::size_t most = 24);

/// What to write instead of `word`: `did you mean "x"?` if a choice is close, or else the choices.
std::string suggestion(std::string_view word, std::span<const std::string> choices);

/// "1 realm", "2 realms".
std::string counted(std::uint64_t count, std::string_view noun);

/// "3.2 MB".
std::string byte_size(std::uint64_t bytes);

std::string lowercase(std::string_view text);

}  // namespace fedring
