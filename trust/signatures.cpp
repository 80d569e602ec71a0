#include "trust/signatures.hpp"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <sstream>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/parse/parse.hpp"

namespace fedring::trust {
namespace {

constexpr std::size_t fingerprint_bytes = 32;

const unsigned char* bytes_of(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

template <class Object>
std::string der_of(const Object* object, int (*write)(const Object*, unsigned char**)) {
  const int size = write(object, nullptr);
  require(size > 0);
  std::string bytes(size, '\0');
  auto* end = reinterpret_cast<unsigned char*>(bytes.data());
  require(write(object, &end) == size);
  return bytes;
}

}  // namespace

std::string sign(const Key& key, const std::string& text) {
  const auto context = own(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::size_t size = EVP_PKEY_get_size(key.get());
  std::string signature(size, '\0');
  require(EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) == 1 &&
          EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                         bytes_of(text), text.size()) == 1);
  return signature.substr(0, size);
}

bool is_signed(const Key& public_key, const std::string& text, const std::string& signature) {
  const auto context = own(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const bool fits =
      EVP_DigestVerifyInit(context.get(), nullptr, EVP_sha256(), nullptr, public_key.get()) == 1 &&
      EVP_DigestVerify(context.get(), bytes_of(signature), signature.size(), bytes_of(text), text.size()) ==
          1;
  ERR_clear_error();
  return fits;
}

std::string to_der(const Certificate& certificate) { return der_of(certificate.get(), i2d_X509); }

Certificate certificate_in_der(const std::string& bytes) {
  const unsigned char* next = bytes_of(bytes);
  Certificate certificate(d2i_X509(nullptr, &next, static_cast<long>(bytes.size())), X509_free);
  const bool has_key = certificate && X509_get0_pubkey(certificate.get()) != nullptr;
  ERR_clear_error();
  return has_key ? certificate : nullptr;
}

std::string secret_of(const Key& key) { return der_of(key.get(), i2d_PrivateKey); }

std::string fingerprint_of(const Key& key) {
  const std::string der = der_of(key.get(), i2d_PUBKEY);
  std::array<unsigned char, fingerprint_bytes> digest{};
  require(EVP_Digest(der.data(), der.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::map<std::string, std::string> read_pins(const std::filesystem::path& file) {
  std::map<std::string, std::string> pins;
  std::istringstream lines(job::read_text(file, "a list of pins"));
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::istringstream words(line.substr(0, line.find('#')));
    std::string realm;
    std::string digits;
    std::string more;
    if (!(words >> realm)) continue;
    words >> digits >> more;
    digits = lowercase(digits);
    const bool is_fingerprint = digits.size() == 2 * fingerprint_bytes &&
                                digits.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (!is_fingerprint || !more.empty() || pins.try_emplace(realm, digits).first->second != digits)
      throw InputError(fmt::format("{}:{}: expected a realm and the one fingerprint of its key, in 64 digits",
                                   file.string(), number));
  }
  return pins;
}

}  // namespace fedring::trust
