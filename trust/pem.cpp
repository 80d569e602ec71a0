#include "trust/pem.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <unistd.h>

#include <sstream>

#include "diagnostics/error.hpp"
#include "tensor/files/file.hpp"

namespace fedring::trust {
namespace {

namespace fs = std::filesystem;
using tensor::File;

constexpr std::uint64_t largest_file = std::uint64_t{64} << 20U;

/// `text` must outlive the reader.
std::shared_ptr<BIO> reader_of(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return own(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free_all);
}

template <class Object, class Read>
std::shared_ptr<Object> read_one(const fs::path& file, const char* what, void (*free)(Object*), Read read,
                                 pem_password_cb* ask = nullptr) {
  const std::string text = read_text(file);
  Object* object = read(reader_of(text).get(), nullptr, ask, nullptr);
  ERR_clear_error();
  if (object == nullptr) throw InputError(fmt::format("{}: it is not {} in PEM format", file.string(), what));
  return {object, free};
}

template <class Write>
std::string written_by(Write write) {
  const auto memory = own(BIO_new(BIO_s_mem()), BIO_free_all);
  require(write(memory.get()) == 1);
  char* data = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(memory.get(), &data));
  return {data, size};
}

void replace(const fs::path& file, const std::string& text, mode_t mode) {
  if (is_regular_file(file) && read_text(file) == text) return;
  tensor::make_folder(file.parent_path());
  const fs::path draft = file.string() + ".new";
  ::unlink(draft.c_str());
  const int created = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (created < 0) throw InputError(fmt::format("{}: cannot write it: {}", file.string(), system_cause()));
  ::close(created);
  const File contents(draft, File::Mode::update);
  contents.write(0, std::as_bytes(std::span(text)));
  contents.sync();
  fs::rename(draft, file);
  File(file.parent_path(), File::Mode::read).sync();
}

}  // namespace

std::string read_text(const fs::path& file) {
  try {
    const File contents(file, File::Mode::read);
    if (contents.size() > largest_file)
      throw InputError(file.string() + ": it is larger than the limit of 64 MiB");
    return contents.read_text(0, contents.size());
  } catch (const RunError& error) {
    throw InputError(error.what());
  }
}

Key read_key(const fs::path& file, bool may_ask) {
  pem_password_cb* const decline = [](char*, int, int, void*) { return -1; };
  return read_one(file,
                  may_ask ? "a private key with that pass phrase" : "a private key without a pass phrase",
                  EVP_PKEY_free, PEM_read_bio_PrivateKey, may_ask ? nullptr : decline);
}

std::vector<Certificate> certificates_in(const std::string& text) {
  const auto reader = reader_of(text);
  std::vector<Certificate> all;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr))
    all.emplace_back(next, X509_free);
  // OpenSSL reads a certificate whose key is damaged, and fails only when the key is used.
  if (std::ranges::any_of(all,
                          [](const Certificate& each) { return X509_get0_pubkey(each.get()) == nullptr; }))
    all.clear();
  ERR_clear_error();
  return all;
}

std::vector<Certificate> read_certificates(const fs::path& file) {
  std::vector<Certificate> all = certificates_in(read_text(file));
  if (all.empty()) throw InputError(file.string() + ": it is not a certificate in PEM format");
  return all;
}

Revocations read_revocations(const fs::path& file) {
  return read_one(file, "a revocation list", X509_CRL_free, PEM_read_bio_X509_CRL);
}

std::set<job::Principal> read_revoked_holders(const fs::path& file) {
  std::set<job::Principal> holders;
  std::istringstream words(read_text(file));
  for (std::string word; words >> word && !word.starts_with('-');) {
    if (const auto holder = job::Principal::parse(word)) holders.insert(*holder);
  }
  return holders;
}

Key read_request(const fs::path& file) {
  constexpr int fewest_security_bits = 112;
  const auto request = read_one(file, "a signing request", X509_REQ_free, PEM_read_bio_X509_REQ);
  Key key(X509_REQ_get_pubkey(request.get()), EVP_PKEY_free);
  if (!key || X509_REQ_verify(request.get(), key.get()) != 1)
    throw InputError(file.string() + ": the request is damaged, or not signed by its own key");
  if (EVP_PKEY_get_security_bits(key.get()) < fewest_security_bits)
    throw InputError(file.string() + ": its key is too weak; use P-256, or RSA with at least 2048 bits");
  return key;
}

std::string to_pem(std::span<const Certificate> certificates) {
  std::string text;
  for (const Certificate& each : certificates)
    text += written_by([&](BIO* out) { return PEM_write_bio_X509(out, each.get()); });
  return text;
}

std::string to_pem(const Revocations& revocations, const std::set<job::Principal>& revoked_holders) {
  std::string names;
  for (const job::Principal& holder : revoked_holders) names += fmt::format("Revoked: {}\n", holder.name());
  return names + written_by([&](BIO* out) { return PEM_write_bio_X509_CRL(out, revocations.get()); });
}

// Given as a finished string, the name may be longer than the 64 characters that OpenSSL would allow.
std::shared_ptr<X509_NAME> subject_named(const std::string& name) {
  auto subject = own(X509_NAME_new(), X509_NAME_free);
  require(X509_NAME_add_entry_by_NID(subject.get(), NID_commonName, V_ASN1_UTF8STRING,
                                     reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) == 1);
  return subject;
}

std::string request_for(const Key& key, const job::Principal& holder) {
  const auto request = own(X509_REQ_new(), X509_REQ_free);
  require(X509_REQ_set_subject_name(request.get(), subject_named(holder.name()).get()) == 1 &&
          X509_REQ_set_pubkey(request.get(), key.get()) == 1 &&
          X509_REQ_sign(request.get(), key.get(), EVP_sha256()) > 0);
  return written_by([&](BIO* out) { return PEM_write_bio_X509_REQ(out, request.get()); });
}

void write_text(const fs::path& file, const std::string& text) { replace(file, text, 0644); }

void write_key(const fs::path& file, const Key& key) {
  const auto write = [&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  };
  replace(file, written_by(write), 0600);
}

}  // namespace fedring::trust
