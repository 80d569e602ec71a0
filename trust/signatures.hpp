// Signatures with a kit's key, and the fingerprints by which sites pin each other's keys. Any thread may call
// these functions.
#pragma once

#include <filesystem>
#include <map>

#include "trust/x509.hpp"

namespace fedring::trust {

/// ECDSA with SHA-256.
std::string sign(const Key& key, const std::string& text);
bool is_signed(const Key& public_key, const std::string& text, const std::string& signature);

std::string to_der(const Certificate& certificate);
/// Null if the bytes are no certificate.
Certificate certificate_in_der(const std::string& bytes);
/// The bytes of a private key, to derive other secrets from.
std::string secret_of(const Key& key);

/// The SHA-256 of the public key in DER, as hexadecimal digits. It lasts when a certificate is renewed.
std::string fingerprint_of(const Key& key);
/// Reads lines of a realm and its key's fingerprint. Throws InputError.
std::map<std::string, std::string> read_pins(const std::filesystem::path& file);

}  // namespace fedring::trust
