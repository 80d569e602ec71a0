fedring_library(trust
  SOURCES authority.cpp cipher.cpp kit.cpp pem.cpp signatures.cpp x509.cpp
  PUBLIC fedring_job fedring_tensor OpenSSL::Crypto
  PRIVATE nlohmann_json::nlohmann_json)
