// Turns structs into JSON and back, given a BOOST_DESCRIBE_STRUCT of each. This header is slow to compile, so
// only source files include it.
//
// Reading checks every type, and throws ProtocolError. The reader skips unknown keys and accepts a missing
// optional, so a later version can add members.
#pragma once

#include <boost/algorithm/hex.hpp>
#include <boost/describe.hpp>
#include <boost/mp11.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <variant>

#include "roles/protocol/shard_messages.hpp"
#include "roles/protocol/wire.hpp"

// The descriptions that more than one format uses.

namespace fedring::job {
BOOST_DESCRIBE_STRUCT(SchedulePoint, (), (round, factor))
BOOST_DESCRIBE_STRUCT(TableSpec, (),
                      (on_aggregator, local, deviation, optimizer, settings, max_rows, by_frequency,
                       schedule))
BOOST_DESCRIBE_STRUCT(TensorSpec, (), (name, dtype, shape, kind, aliases, table, stored_as, adapter_name))
BOOST_DESCRIBE_STRUCT(Columns, (), (in_order, sorted, are_listed))
}  // namespace fedring::job

namespace fedring::roles {

BOOST_DESCRIBE_STRUCT(RingId, (), (realm, alone))
BOOST_DESCRIBE_STRUCT(Digests, (), (model, frozen, state))
BOOST_DESCRIBE_STRUCT(Magnitudes, (), (parameters, buffers, rows))
BOOST_DESCRIBE_STRUCT(Rewind, (), (id, round))
BOOST_DESCRIBE_STRUCT(KeptCheckpoints, (), (rounds, rewinds))
BOOST_DESCRIBE_STRUCT(Measurement, (), (samples, metrics, metric_samples))
BOOST_DESCRIBE_STRUCT(Array, (), (shape, values, is_integer))
BOOST_DESCRIBE_STRUCT(SumId, (), (round, model_hash, number))
BOOST_DESCRIBE_STRUCT(SiteStatus, (), (programs, running, queued, max_jobs))
BOOST_DESCRIBE_STRUCT(Share, (), (trainer, samples))
BOOST_DESCRIBE_STRUCT(Phases, (), (download, train, allreduce, upload, wait))
namespace events {
BOOST_DESCRIBE_STRUCT(Traffic, (), (bytes_up, bytes_down))
BOOST_DESCRIBE_STRUCT(Join, (), (trainer, realm, round))
BOOST_DESCRIBE_STRUCT(Leave, (), (trainer, realm, round, cause))
BOOST_DESCRIBE_STRUCT(ViewChange, (), (realm, view, round, members, committer, backend, why))
BOOST_DESCRIBE_STRUCT(Rejected, (), (trainer, realm, round, cause))
BOOST_DESCRIBE_STRUCT(Warning, (), (trainer, realm, round, cause))
BOOST_DESCRIBE_ENUM(StoppedBy, request, script, patience, budget)
BOOST_DESCRIBE_STRUCT(Privacy, (), (epsilon, delta))
BOOST_DESCRIBE_STRUCT(Coverage, (), (pooled, sites, realms))
BOOST_DESCRIBE_STRUCT(Best, (), (round, metric, value, maximizes))
BOOST_DESCRIBE_STRUCT(Eval, (Measurement), (round, realms, coverage, confusion, best, compared))
}  // namespace events

namespace codec {

using Json = nlohmann::json;

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
using Members =
    boost::describe::describe_members<T, boost::describe::mod_public | boost::describe::mod_inherited>;

inline void require(bool condition, const char* expected) {
  if (!condition) throw ProtocolError(std::string("expected ") + expected);
}

inline Bytes bytes_in(const Json& json) {
  require(json.is_string(), "a string");
  try {
    return {boost::algorithm::unhex(json.get<std::string>())};
  } catch (const boost::algorithm::hex_decode_error&) {
    throw ProtocolError("expected hexadecimal digits");
  }
}

template <class T>
Json write(const T& value) {
  if constexpr (is_a<T, Number>) {
    return value.value;
  } else if constexpr (std::is_same_v<T, Duration>) {
    return value.count();
  } else if constexpr (std::is_same_v<T, TrainerId>) {
    return value.text();
  } else if constexpr (std::is_same_v<T, Bytes>) {
    return boost::algorithm::hex_lower(value.value);
  } else if constexpr (std::is_same_v<T, job::Partitions>) {
    return job::text_of(value);
  } else if constexpr (std::is_same_v<T, events::JsonObject>) {
    return Json::parse(value.text);
  } else if constexpr (std::is_enum_v<T>) {
    return boost::describe::enum_to_string(value, "");
  } else if constexpr (is_a<T, std::optional>) {
    return value ? write(*value) : Json();
  } else if constexpr (is_a<T, std::vector>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  } else if constexpr (is_a<T, std::map>) {
    Json object = Json::object();
    for (const auto& [key, item] : value) object[key] = write(item);
    return object;
  } else if constexpr (boost::describe::has_describe_members<T>::value) {
    Json object = Json::object();
    boost::mp11::mp_for_each<Members<T>>([&](auto member) {
      if (Json item = write(value.*member.pointer); !item.is_null()) object[member.name] = std::move(item);
    });
    return object;
  } else {
    return value;
  }
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (is_a<T, Number>) {
    read(json, value.value);
  } else if constexpr (std::is_same_v<T, Duration>) {
    require(json.is_number_unsigned() && json.get<std::uint64_t>() >> 48U == 0, "a time in microseconds");
    value = Duration(json.get<std::int64_t>());
  } else if constexpr (std::is_same_v<T, TrainerId>) {
    const auto id = json.is_string() ? TrainerId::parse(json.get<std::string>()) : std::nullopt;
    require(id.has_value(), "a trainer's id");
    value = id.value();
  } else if constexpr (std::is_same_v<T, Bytes>) {
    value = bytes_in(json);
  } else if constexpr (std::is_same_v<T, job::Partitions>) {
    const auto partitions = json.is_string() ? job::parse_partitions(json.get<std::string>()) : std::nullopt;
    require(partitions.has_value(), "a set of partitions");
    value = partitions.value();
  } else if constexpr (std::is_same_v<T, events::JsonObject>) {
    require(json.is_object(), "an object");
    value.text = json.dump();
  } else if constexpr (std::is_enum_v<T>) {
    require(json.is_string() && boost::describe::enum_from_string(json.get<std::string>().c_str(), value),
            "a known state");
  } else if constexpr (is_a<T, std::optional>) {
    if (!json.is_null()) read(json, value.emplace(typename T::value_type{}));
  } else if constexpr (is_a<T, std::vector>) {
    require(json.is_array(), "a list");
    for (const Json& item : json) read(item, value.emplace_back());
  } else if constexpr (std::is_same_v<T, ModelKey>) {
    require(json.is_array() && json.size() == value.size(), "a key");
    for (std::size_t index = 0; index < value.size(); ++index) read(json[index], value.at(index));
  } else if constexpr (is_a<T, std::map>) {
    require(json.is_object(), "an object");
    for (const auto& [key, item] : json.items()) read(item, value[key]);
  } else if constexpr (boost::describe::has_describe_members<T>::value) {
    require(json.is_object(), "an object");
    boost::mp11::mp_for_each<Members<T>>([&](auto member) {
      static const Json missing;
      const auto item = json.find(member.name);
      try {
        read(item == json.end() ? missing : *item, value.*member.pointer);
      } catch (const ProtocolError& error) {
        throw ProtocolError(std::string(member.name) + ": " + error.what());
      }
    });
  } else {
    if constexpr (std::is_same_v<T, bool>) require(json.is_boolean(), "true or false");
    if constexpr (std::is_same_v<T, std::uint64_t>) require(json.is_number_unsigned(), "a whole number");
    if constexpr (std::is_same_v<T, std::uint32_t>)
      require(json.is_number_unsigned() && json.get<std::uint64_t>() <= UINT32_MAX, "a small whole number");
    if constexpr (std::is_same_v<T, double>) require(json.is_number(), "a number");
    if constexpr (std::is_same_v<T, std::string>) require(json.is_string(), "a string");
    value = json.get<T>();
  }
}

/// Each level of nesting costs the parser far more memory than the byte that opens it, so the depth is
/// checked before parsing.
inline bool is_shallow(std::string_view text) {
  constexpr int deepest = 32;  // As in a job file, whose params an event holds.
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= deepest; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth <= deepest;
}

inline Json parse(std::string_view text) {
  require(is_shallow(text), "less nesting");
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(json.is_object(), "a JSON object");
  return json;
}

/// Causes may quote anything, so bytes that are not UTF-8 are replaced rather than refused.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace codec
}  // namespace fedring::roles
