// Turns described structs into few bytes and back, for the message that is too frequent for JSON.
//
// Members follow each other without names, so a change to them needs a new version of the protocol. Whole
// numbers take seven bits a byte, lowest first. A list, a text or an optional follows its count.
#pragma once

#include <bit>
#include <cmath>
#include <utility>

#include "roles/protocol/json_codec.hpp"

namespace fedring::roles::codec {

template <class T>
void pack(std::string& out, const T& value) {
  if constexpr (std::is_same_v<T, std::uint64_t>) {
    std::uint64_t rest = value;
    for (; rest >= 0x80; rest >>= 7U) out += static_cast<char>(rest | 0x80U);
    out += static_cast<char>(rest);
  } else if constexpr (std::is_same_v<T, bool> || std::is_enum_v<T>) {
    pack(out, static_cast<std::uint64_t>(value));
  } else if constexpr (std::is_same_v<T, double>) {
    pack(out, std::bit_cast<std::uint64_t>(value));
  } else if constexpr (is_a<T, Number>) {
    pack(out, value.value);
  } else if constexpr (std::is_same_v<T, Duration>) {
    pack(out, static_cast<std::uint64_t>(value.count()));
  } else if constexpr (std::is_same_v<T, std::string>) {
    pack<std::uint64_t>(out, value.size());
    out += value;
  } else if constexpr (is_a<T, std::optional>) {
    pack(out, value.has_value());
    if (value) pack(out, *value);
  } else if constexpr (is_a<T, std::vector> || is_a<T, std::map>) {
    pack<std::uint64_t>(out, value.size());
    for (const auto& item : value) pack(out, item);
  } else if constexpr (is_a<T, std::pair>) {
    pack(out, value.first);
    pack(out, value.second);
  } else if constexpr (boost::describe::has_describe_members<T>::value) {
    boost::mp11::mp_for_each<Members<T>>([&](auto member) { pack(out, value.*member.pointer); });
  } else {
    pack(out, write(value).template get<std::string>());  // Its text, as in JSON.
  }
}

/// Takes values off the front of some bytes. An unpacker checks as much as `read` does, and throws
/// ProtocolError.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  void unpack(T& value) {
    if constexpr (std::is_same_v<T, std::uint64_t>) {
      value = number();
    } else if constexpr (std::is_same_v<T, bool>) {
      value = below(2) == 1;
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(below(boost::mp11::mp_size<boost::describe::describe_enumerators<T>>::value));
    } else if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(number());
      require(std::isfinite(value), "a finite number");
    } else if constexpr (is_a<T, Number>) {
      unpack(value.value);
    } else if constexpr (std::is_same_v<T, Duration>) {
      read(Json(number()), value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = take(number());
    } else if constexpr (is_a<T, std::optional>) {
      if (below(2) == 1) unpack(value.emplace(typename T::value_type{}));
    } else if constexpr (is_a<T, std::vector>) {
      for (std::uint64_t left = number(); left > 0; --left) unpack(value.emplace_back());
    } else if constexpr (is_a<T, std::map>) {
      for (std::uint64_t left = number(); left > 0; --left) unpack(value[std::string(take(number()))]);
    } else if constexpr (boost::describe::has_describe_members<T>::value) {
      boost::mp11::mp_for_each<Members<T>>([&](auto member) { unpack(value.*member.pointer); });
    } else {
      read(Json(take(number())), value);
    }
  }

 private:
  std::string_view take(std::uint64_t bytes) {
    require(bytes <= rest_.size(), "more bytes");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      const std::uint64_t byte = static_cast<unsigned char>(take(1).front());
      require(shift < 63 || byte <= 1, "a number of 64 bits");
      value |= (byte & 0x7FU) << shift;
      if (byte < 0x80) return value;
    }
  }

  std::uint64_t below(std::uint64_t count) {
    const std::uint64_t value = number();
    require(value < count, "a known state");
    return value;
  }

  std::string_view rest_;
};

}  // namespace fedring::roles::codec
