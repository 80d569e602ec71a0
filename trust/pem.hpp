// Keys and certificates as files. A file that cannot be read or written gives an InputError, which names the
// file and never shows its contents.
#pragma once

#include <filesystem>
#include <set>

#include "trust/x509.hpp"

namespace fedring::trust {

std::string read_text(const std::filesystem::path& file);
/// With `may_ask`, an encrypted key's pass phrase is asked for on the terminal.
Key read_key(const std::filesystem::path& file, bool may_ask = false);
/// Returns at least one certificate.
std::vector<Certificate> read_certificates(const std::filesystem::path& file);
std::vector<Certificate> certificates_in(const std::string& text);
Revocations read_revocations(const std::filesystem::path& file);
/// The holders that are left without a valid certificate. A revocation list's file names them in lines of
/// text ahead of the list. The list itself has only serial numbers, which no heartbeat shows.
std::set<job::Principal> read_revoked_holders(const std::filesystem::path& file);
/// The public key of a signing request, whose signature is checked.
Key read_request(const std::filesystem::path& file);

std::string to_pem(std::span<const Certificate> certificates);
std::string to_pem(const Revocations& revocations, const std::set<job::Principal>& revoked_holders);
/// A signing request for `holder`.
std::string request_for(const Key& key, const job::Principal& holder);
std::shared_ptr<X509_NAME> subject_named(const std::string& name);

// These two replace a file atomically, so a reader sees the old file or the new one. A file that would not
// change is left alone.

void write_text(const std::filesystem::path& file, const std::string& text);
/// Only the file's owner can ever read it.
void write_key(const std::filesystem::path& file, const Key& key);

}  // namespace fedring::trust
