// Long messages travel compressed: a zero byte, the text's length in four bytes, and a zlib stream. The list
// of a model's tensors shrinks about fifty times. Any thread may call these.
#pragma once

#include <string>
#include <string_view>

namespace fedring::roles {

/// Returns a text of up to 8 KiB unchanged.
std::string compress_if_long(std::string text);

inline bool is_compressed(std::string_view message) { return message.starts_with('\0'); }
/// Throws ProtocolError, also for a text of over 128 MiB.
std::string decompress(std::string_view message);

}  // namespace fedring::roles
