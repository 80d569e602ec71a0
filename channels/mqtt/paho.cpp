#include "channels/mqtt/paho.hpp"

#include <MQTTAsync.h>

#include <utility>

namespace fedring::channels {
namespace {

constexpr int most_queued = 60'000;  // Paho's default of 100 applies while connected too.
constexpr MQTTAsync_responseOptions plain_request = MQTTAsync_responseOptions_initializer;
constexpr MQTTAsync_disconnectOptions plain_goodbye = MQTTAsync_disconnectOptions_initializer5;

void require_success(int code) {
  if (code == MQTTASYNC_SUCCESS) return;
  const char* text = MQTTAsync_strerror(code);
  throw RunError(text != nullptr ? text : "Paho's error " + std::to_string(code));
}

Paho::Limits limits_in(MQTTProperties& stated) {
  const auto read = [&](MQTTPropertyCodes code, std::uint32_t otherwise) {
    return MQTTProperties_hasProperty(&stated, code) != 0
               ? static_cast<std::uint32_t>(MQTTProperties_getNumericValue(&stated, code))
               : otherwise;
  };
  const std::uint32_t keepalive_s = read(MQTTPROPERTY_CODE_SERVER_KEEP_ALIVE, 0);
  return {
      std::min<std::size_t>(read(MQTTPROPERTY_CODE_MAXIMUM_PACKET_SIZE, UINT32_MAX), Mqtt::max_message_bytes),
      read(MQTTPROPERTY_CODE_MAXIMUM_QOS, 1) == 0 ? Paho::Qos::at_most_once : Paho::Qos::at_least_once,
      read(MQTTPROPERTY_CODE_RETAIN_AVAILABLE, 1) != 0,
      read(MQTTPROPERTY_CODE_WILDCARD_SUBSCRIPTION_AVAILABLE, 1) != 0,
      keepalive_s == 0 ? Duration::max() : std::chrono::seconds(keepalive_s)};
}

// Paho puts a refused connection's reason in `code`, which is negative for Paho's own errors.
Paho::Answer failure_in(const MQTTAsync_failureData5& data) {
  return {.reason = static_cast<Paho::Reason>(std::max<int>(data.code, data.reasonCode))};
}

Paho::Handlers& handlers_at(void* context) { return *static_cast<Paho::Handlers*>(context); }

int deliver(void* context, char* topic, int topic_bytes, MQTTAsync_message* message) {
  handlers_at(context).message({topic_bytes == 0 ? std::string(topic) : std::string(topic, topic_bytes),
                                std::string(static_cast<const char*>(message->payload), message->payloadlen),
                                message->retained != 0});
  MQTTAsync_freeMessage(&message);
  MQTTAsync_free(topic);
  return 1;
}

}  // namespace

void Paho::keep_threads() {
  static MQTTAsync never_connected = nullptr;
  require_success(
      MQTTAsync_create(&never_connected, "tcp://127.0.0.1:1", "", MQTTCLIENT_PERSISTENCE_NONE, nullptr));
}

std::string Paho::text_of(Reason reason) {
  const char* text = MQTTReasonCode_toString(static_cast<MQTTReasonCodes>(reason));
  return text != nullptr ? text : "reason " + std::to_string(static_cast<int>(reason));
}

Paho::Paho(const job::Address& address, const std::string& client_id, Handlers handlers)
    : address_(address.text()), handlers_(std::move(handlers)) {
  MQTTAsync_createOptions options = MQTTAsync_createOptions_initializer5;
  options.sendWhileDisconnected = 1;  // A connection may close between a caller's check and its request.
  options.maxBufferedMessages = most_queued;
  require_success(MQTTAsync_createWithOptions(&handle_, ("tcp://" + address_).c_str(), client_id.c_str(),
                                              MQTTCLIENT_PERSISTENCE_NONE, nullptr, &options));
  MQTTAsync_setCallbacks(
      handle_, &handlers_, [](void* context, char*) { handlers_at(context).closed(); }, deliver, nullptr);
  MQTTAsync_setDisconnected(handle_, &handlers_, [](void* context, MQTTProperties*, MQTTReasonCodes reason) {
    handlers_at(context).disconnected(static_cast<Reason>(reason));
  });
}

Paho::~Paho() { MQTTAsync_destroy(&handle_); }

bool Paho::is_connected() const { return MQTTAsync_isConnected(handle_) != 0; }

Paho::Answered Paho::take(const Request& request) {
  const std::scoped_lock lock(mutex_);
  Answered answered = std::move(request.place->answered);
  requests_.erase(request.place);
  return answered;
}

void Paho::Request::finish(const Answer& answer) const {
  const Answered callback = client->take(*this);
  callback(answer);
}

template <class Options, class Send>
void Paho::request(Options options, Answered answered, Send send) {
  std::unique_lock lock(mutex_);
  Request& pending = requests_.emplace_front(Request{this, std::move(answered)});
  pending.place = requests_.begin();
  lock.unlock();

  options.context = &pending;
  options.onSuccess5 = [](void* context, MQTTAsync_successData5*) {
    static_cast<Request*>(context)->finish({.succeeded = true});
  };
  options.onFailure5 = [](void* context, MQTTAsync_failureData5* data) {
    static_cast<Request*>(context)->finish(failure_in(*data));
  };
  const int code = send(&options);
  if (code != MQTTASYNC_SUCCESS) take(pending);
  require_success(code);
}

void Paho::connect(const Session& session, Answered answered) {
  MQTTAsync_connectOptions options = MQTTAsync_connectOptions_initializer5;
  options.keepAliveInterval = static_cast<int>(session.keepalive.count());
  options.connectTimeout = static_cast<int>(session.connect_timeout.count());
  options.maxInflight = most_queued;
  // Paho sends every connection to the proxy that this variable names. It cannot be told to use none.
  if (std::getenv("http_proxy") != nullptr) options.httpProxy = address_.c_str();
  if (!session.login.user.empty()) {
    options.username = session.login.user.c_str();
    if (!session.login.password.empty()) options.password = session.login.password.c_str();
  }

  MQTTProperty largest_packet{MQTTPROPERTY_CODE_MAXIMUM_PACKET_SIZE};
  largest_packet.value.integer4 = Mqtt::max_message_bytes;
  MQTTProperties properties{.count = 1, .max_count = 1, .array = &largest_packet};
  options.connectProperties = &properties;

  MQTTAsync_willOptions will = MQTTAsync_willOptions_initializer;
  if (session.will) {
    will.topicName = session.will->topic.c_str();
    will.payload = {static_cast<int>(session.will->payload.size()), session.will->payload.data()};
    will.retained = session.will->retained ? 1 : 0;
    will.qos = static_cast<int>(Qos::at_least_once);
    options.will = &will;
  }

  options.context = this;
  options.onSuccess5 = [](void* context, MQTTAsync_successData5* data) {
    static_cast<Paho*>(context)->finish_connecting(
        {.succeeded = true, .limits = limits_in(data->properties)});
  };
  options.onFailure5 = [](void* context, MQTTAsync_failureData5* data) {
    static_cast<Paho*>(context)->finish_connecting(failure_in(*data));
  };
  {
    const std::scoped_lock lock(mutex_);
    connecting_ = std::move(answered);
  }
  require_success(MQTTAsync_connect(handle_, &options));
}

void Paho::finish_connecting(const Answer& answer) {
  std::unique_lock lock(mutex_);
  const Answered callback = std::exchange(connecting_, {});
  lock.unlock();
  if (callback) callback(answer);
}

void Paho::subscribe(const std::string& filter, Qos qos, Answered answered) {
  request(plain_request, std::move(answered), [&](auto* options) {
    return MQTTAsync_subscribe(handle_, filter.c_str(), static_cast<int>(qos), options);
  });
}

void Paho::unsubscribe(const std::string& filter, Answered answered) {
  request(plain_request, std::move(answered),
          [&](auto* options) { return MQTTAsync_unsubscribe(handle_, filter.c_str(), options); });
}

void Paho::publish(const Mqtt::Message& message, bool retained, Answered answered) {
  request(plain_request, std::move(answered), [&](auto* options) {
    return MQTTAsync_send(handle_, message.topic.c_str(), static_cast<int>(message.payload.size()),
                          message.payload.data(), static_cast<int>(Qos::at_least_once), retained ? 1 : 0,
                          options);
  });
}

void Paho::disconnect(Answered answered) {
  request(plain_goodbye, std::move(answered),
          [this](auto* options) { return MQTTAsync_disconnect(handle_, options); });
}

}  // namespace fedring::channels
