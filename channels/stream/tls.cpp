#include "channels/stream/tls.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "channels/stream/credentials.hpp"
#include "channels/stream/layer.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::channels {
namespace {

using trust::require;
using Step = Fault::Step;

/// For the encrypted records of one direction. Asio's own TLS stream moves one record in a system call, which
/// is slow.
constexpr std::size_t tls_buffer_bytes = 256 << 10;
constexpr Duration recheck_period = std::chrono::milliseconds(500);

/// The refusal that OpenSSL's `reason` stands for. It comes from the peer's alert or from its first bytes.
std::optional<std::string> refusal_for(int reason) {
  switch (reason) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
      return "it has no certificate";
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
      return "it asks for a certificate, and there is no kit";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
      return "it does not trust the CA of this kit";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
      return "it says that this kit's certificate has expired";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
      return "it says that this kit's certificate has been revoked";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
      return "it does not accept this kit's certificate";
    case SSL_R_HTTP_REQUEST:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_WRONG_VERSION_NUMBER:
      return "it does not speak TLS 1.3";
    default:
      return std::nullopt;
  }
}

// OpenSSL works on two ring buffers, and the carrier reads into and writes from those in place.
class TlsStream final : public Layer {
 public:
  TlsStream(Loop& loop, std::shared_ptr<Stream> carrier, std::shared_ptr<Credentials> credentials,
            PeerRequirements requirements)
      : Layer(loop),
        carrier_(std::move(carrier)),
        credentials_(std::move(credentials)),
        requirements_(std::move(requirements)),
        peer_(carrier_->peer()),
        timer_(loop),
        ssl_(trust::own(SSL_new(credentials_->current().context.get()), SSL_free)) {
    if (peer_.via == "tcp") peer_.via = "tls";
    BIO* inside = nullptr;
    BIO* outside = nullptr;
    require(BIO_new_bio_pair(&inside, tls_buffer_bytes, &outside, tls_buffer_bytes) == 1);
    wire_ = trust::own(outside, BIO_free_all);
    SSL_set_bio(ssl_.get(), inside, inside);
    SSL_set_app_data(ssl_.get(), this);
    SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, verify);
    requirements_.is_caller ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
    if (!requirements_.host.empty()) expect_host(requirements_.host.substr(0, requirements_.host.find('%')));
  }

  // The carrier has the same patience and knows better why it did not connect, so this deadline is later.
  void start(Duration patience) {
    timer_.after(patience + recheck_period, [this] { fail({Step::tls, "the TLS handshake took too long"}); });
    schedule();
  }

  void keep_backlog_short() override { carrier_->keep_backlog_short(); }
  [[nodiscard]] const Peer& peer() const override { return peer_; }
  [[nodiscard]] std::uint64_t progress() const override { return carrier_->progress(); }

 private:
  void expect_host(const std::string& host) {
    X509_VERIFY_PARAM* const checks = SSL_get0_param(ssl_.get());
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (job::is_ip_address(host)) return require(X509_VERIFY_PARAM_set1_ip_asc(checks, host.c_str()) == 1);
    require(X509_VERIFY_PARAM_set1_host(checks, host.c_str(), host.size()) == 1 &&
            SSL_set_tlsext_host_name(ssl_.get(), host.c_str()) == 1);
  }

  static int verify(int good, X509_STORE_CTX* check) {
    const auto* ssl =
        static_cast<SSL*>(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
    return static_cast<TlsStream*>(SSL_get_app_data(ssl))->approves(good == 1, *check) ? 1 : 0;
  }

  bool approves(bool good, X509_STORE_CTX& check) {
    const X509& certificate = *X509_STORE_CTX_get0_cert(&check);
    const std::optional<job::Principal> holder = trust::holder_of(certificate);
    const int error = X509_STORE_CTX_get_error(&check);
    const bool is_wrong_host =
        error == X509_V_ERR_HOSTNAME_MISMATCH || error == X509_V_ERR_IP_ADDRESS_MISMATCH;
    const bool is_for_any_host =
        holder && holder->kind == job::Principal::Kind::site && trust::hosts_of(certificate).empty();
    if (!good && !(is_wrong_host && is_for_any_host)) {
      objection_ = "its certificate " + trust::objection(error, certificate);
      return false;
    }
    if (!good || X509_STORE_CTX_get_error_depth(&check) > 0) return true;
    if (holder ? requirements_.accepts(*holder) : requirements_.accepts_outsiders) return true;
    objection_ = fmt::format("its certificate is for {}, which has no place here",
                             holder ? holder->text() : quote(trust::common_name(certificate)));
    X509_STORE_CTX_set_error(&check, X509_V_ERR_CERT_REJECTED);
    return false;
  }

  // Mosquitto keeps a client whose certificate has expired. Unless this side ends the connection, the client
  // would be admitted to the job again and again, and fail each time.
  void recheck() {
    const auto has_expired = [](const X509* certificate) {
      return certificate != nullptr && trust::expiry_of(*certificate) <= std::time(nullptr);
    };
    const auto [context, revocations] = credentials_->current();
    X509* const peers = SSL_get0_peer_certificate(ssl_.get());
    const int error = has_expired(peers)                                     ? X509_V_ERR_CERT_HAS_EXPIRED
                      : revocations && trust::is_listed(*peers, revocations) ? X509_V_ERR_CERT_REVOKED
                                                                             : X509_V_OK;
    if (error != X509_V_OK) fail({Step::tls, "its certificate " + trust::objection(error, *peers), true});
    if (has_expired(SSL_CTX_get0_certificate(context.get())))
      fail({Step::tls, "this kit's certificate has expired", true});
  }

  void advance() override {
    if (!fault_ && !established_) shake_hands();
    if (!fault_ && established_) decrypt();
    if (!fault_ && established_) encrypt();
    if (!fault_ && !sending_) send();
    if (!fault_ && send_fault_ && !receiving_) await_alert();
    conclude_finished(!sending_);
  }

  void shake_hands() {
    if (!succeeds([this] { return SSL_do_handshake(ssl_.get()); })) return;
    established_ = true;
    peer_.proven = trust::holder_of(*SSL_get0_peer_certificate(ssl_.get()));
    timer_.every(recheck_period, [this] { recheck(); });
  }

  void decrypt() {
    for (std::size_t count = 0; reading_ && !reading_->satisfied(); reading_->moved += count) {
      const std::span room = reading_->room();
      if (!succeeds([&] { return SSL_read_ex(ssl_.get(), room.data(), room.size(), &count); })) return;
    }
  }

  void encrypt() {
    for (std::size_t count = 0; writing_ && !writing_->next().empty(); writing_->moved += count) {
      const std::span next = writing_->next();
      if (!succeeds([&] { return SSL_write_ex(ssl_.get(), next.data(), next.size(), &count); })) return;
    }
  }

  template <class Call>
  bool succeeds(Call call) {
    if (ERR_peek_error() != 0) ERR_clear_error();  // Clearing takes as long as encrypting a kilobyte.
    const int result = call();
    if (result == 1) return true;
    const int error = SSL_get_error(ssl_.get(), result);
    if (error == SSL_ERROR_WANT_READ && !receiving_) receive();
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return false;

    const unsigned long code = ERR_peek_error();
    const char* const reason = ERR_reason_error_string(code);
    const auto refusal = objection_ ? objection_ : refusal_for(ERR_GET_REASON(code));
    if (!sending_) send();  // Sends the alert, which tells the peer why.
    fail(refusal ? Fault{Step::tls, *refusal, true}
                 : Fault{established_ ? Step::use : Step::tls, reason != nullptr
                                                                   ? fmt::format("TLS: {}", reason)
                                                                   : "the other end closed the connection"});
    return false;
  }

  // The buffer is empty when OpenSSL asks for more, so its free part does not move during the read.
  void receive() {
    char* room = nullptr;
    const int size = BIO_nwrite0(wire_.get(), &room);
    receiving_ = true;
    carrier_->read(std::as_writable_bytes(std::span(room, size)), 1,
                   [this, self = shared_from_this()](const Fault& fault, std::size_t count) {
                     receiving_ = false;
                     char* ignored = nullptr;
                     BIO_nwrite(wire_.get(), &ignored, static_cast<int>(count));
                     fault ? fail(explained(fault)) : advance();
                   });
  }

  // A peer that refuses this side closes at once. Its alert says more than the failed write, so the write's
  // fault is held back until the alert has been read.
  void await_alert() {
    char first = 0;
    const auto peek = [&] { return SSL_peek(ssl_.get(), &first, 1); };
    if (!established_ || succeeds(peek) || !receiving_) fail(send_fault_);
  }

  void send() {
    if (send_fault_ || BIO_ctrl_pending(wire_.get()) == 0) return;
    char* records = nullptr;
    const int size = BIO_nread0(wire_.get(), &records);
    sending_ = true;
    carrier_->write({}, std::as_bytes(std::span(records, size)),
                    [this, self = shared_from_this(), size](const Fault& fault, std::size_t) {
                      char* ignored = nullptr;
                      BIO_nread(wire_.get(), &ignored, size);
                      sending_ = static_cast<bool>(fault);
                      send_fault_ = explained(fault);
                      advance();
                    });
  }

  [[nodiscard]] Fault explained(const Fault& fault) const {
    return established_ || fault.step != Step::use ? fault
                                                   : Fault{Step::tls, "in the TLS handshake: " + fault.cause};
  }

  void fail(const Fault& fault) override {
    if (fault_) return;
    fault_ = fault;
    timer_.cancel();
    carrier_->close();
    schedule();
  }

  std::shared_ptr<Stream> carrier_;
  std::shared_ptr<Credentials> credentials_;
  PeerRequirements requirements_;
  Peer peer_;
  Timer timer_;
  std::shared_ptr<SSL> ssl_;
  std::shared_ptr<BIO> wire_;

  bool established_ = false;
  bool receiving_ = false;
  bool sending_ = false;
  std::optional<std::string> objection_;
  Fault send_fault_;
};

}  // namespace

std::shared_ptr<Stream> secure(Loop& loop, std::shared_ptr<Stream> carrier,
                               std::shared_ptr<Credentials> credentials, PeerRequirements requirements,
                               Duration patience) {
  auto stream =
      std::make_shared<TlsStream>(loop, std::move(carrier), std::move(credentials), std::move(requirements));
  stream->start(patience);
  return stream;
}

}  // namespace fedring::channels
