#include "job/text.hpp"

#include <utf8.h>
#include <utf8proc.h>

#include <cstdlib>
#include <iterator>
#include <memory>
#include <string_view>

#include "diagnostics/error.hpp"

namespace fedring::job {
namespace {

std::string from_utf16(std::string_view bytes, bool little_endian) {
  if (bytes.size() % 2 != 0) throw InputError("it is UTF-16 and ends in the middle of a character");
  std::u16string units;
  units.reserve(bytes.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    const auto first = static_cast<unsigned char>(bytes[i]);
    const auto second = static_cast<unsigned char>(bytes[i + 1]);
    units += static_cast<char16_t>(little_endian ? second << 8U | first : first << 8U | second);
  }
  try {
    return utf8::utf16to8(units);
  } catch (const utf8::exception&) {
    throw InputError("it is damaged UTF-16; save it as UTF-8");
  }
}

std::string from_windows_1252(std::string_view bytes) {
  // The code page is Latin-1, but for these 32 characters from 0x80 on.
  constexpr std::u32string_view own = U"€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008DŽ\u008F\u0090‘’“”•–—˜™š›œ\u009DžŸ";
  static_assert(own.size() == 32);
  std::string text;
  for (const char byte : bytes) {
    const auto code = static_cast<unsigned char>(byte);
    utf8::append(code >= 0x80 && code < 0xA0 ? own[code - 0x80] : code, std::back_inserter(text));
  }
  return text;
}

std::string to_utf8(std::string bytes) {
  if (bytes.size() >= 2) {
    // Without a byte-order mark, UTF-16 shows in the zero half of its first character.
    const bool little = bytes.starts_with("\xFF\xFE") || (bytes[0] != '\0' && bytes[1] == '\0');
    const bool big = bytes.starts_with("\xFE\xFF") || (bytes[0] == '\0' && bytes[1] != '\0');
    if (little || big) return from_utf16(bytes, little);
  }
  if (!utf8::is_valid(bytes)) return from_windows_1252(bytes);
  return bytes;
}

}  // namespace

std::string decode_text(std::string bytes) {
  if (bytes.starts_with("PK\x03\x04")) throw InputError("it is a workbook or a zip archive, not text");
  std::string text = to_utf8(std::move(bytes));
  if (text.find('\0') != std::string::npos) throw InputError("it holds binary data, not text");

  std::size_t kept = 0;
  for (std::size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

std::string match_key(std::string_view name) {
  const std::string terminated(name);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(terminated.c_str())), &std::free);
  std::string key = folded ? reinterpret_cast<const char*>(folded.get()) : terminated;
  key.erase(key.find_last_not_of(" \t\n") + 1);
  key.erase(0, key.find_first_not_of(" \t\n"));
  return key;
}

}  // namespace fedring::job
