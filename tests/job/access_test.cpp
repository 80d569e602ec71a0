
#include "diagnostics/error.hpp"
#include "job/principal.hpp"
#include "tests/support/catch.hpp"

namespace fedring::job {

TEST_CASE("a broker's URL gives its login, and never shows the password") {
  const Broker broker = parse_broker_url("MQTTS://me%40site:p%2Fw:%zz@[::1]/");
  CHECK(broker.login.user == "me@site");
  CHECK(broker.login.password == "p/w:%zz");
  CHECK(broker.url() == "mqtts://me%40site@[::1]:8883");
  for (const char* url : {"mqtts://me:secret@host:0", "tcp://me:secret@host", "mqtt://:secret@host"})
    CHECK_THROWS_WITH(parse_broker_url(url), ContainsSubstring("...@host") && !ContainsSubstring("secret"));
}

TEST_CASE("only loopback counts as loopback") {
  for (const char* host : {"127.0.0.1", "127.9.9.9", "::1", "LocalHost"}) CHECK(is_loopback(host));
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1", "127.0.0.1.example.org", "localhost.example.org"})
    CHECK_FALSE(is_loopback(host));
}

TEST_CASE("a binding is a host or an interface, with a port or a range") {
  CHECK(parse_binding("my-host").text() == "my-host:0");
  CHECK(parse_binding("my-host:7-9").text() == "my-host:7-9");
  CHECK(parse_binding("[::]:7").text() == "[::]:7");
  for (const char* text : {"", "host:9-7", "host:0-7", "host:7-", "host:7-70000", "::1"})
    CHECK_THROWS_AS(parse_binding(text), InputError);
}

TEST_CASE("a certificate's name is read in one way only") {
  using Kind = Principal::Kind;
  for (const Principal& each : {Principal{"j", Kind::site, "eu/de"}, Principal{"j", Kind::site, "aggregator"},
                                Principal{"j", Kind::aggregator}, Principal{"j", Kind::aggregator, "eu"}})
    CHECK(Principal::parse(each.name()) == each);
  for (const char* name :
       {"", "j", "j:site", "j:site:", "j:aggregator:", "j:site:eu/de", "j:site:+", "j:viewer:eu", ":site:eu"})
    CHECK_FALSE(Principal::parse(name));
  const Principal middle{"j", Kind::aggregator, "eu"};
  CHECK(middle.receives({"j", Kind::site, "eu/de"}));
  CHECK_FALSE(middle.receives({"j", Kind::site, "europe"}));
  CHECK_FALSE(middle.receives({"other", Kind::site, "eu"}));
}

}  // namespace fedring::job
