// The bytes of a data file, gzipped or not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace fedring::builtin {

/// The limit after decompression. The built-in trainer holds its data in memory.
inline constexpr std::uint64_t max_data_file_bytes = std::uint64_t{2} << 30U;

/// Throws InputError with the file and the cause.
std::string read_data_file(const std::filesystem::path& path);

}  // namespace fedring::builtin
