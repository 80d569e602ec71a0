#include <rapidcheck.h>

#include <optional>

#include "channels/framing/slice_link.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/tape.hpp"

namespace fedring::channels {
namespace {

using tensor::Buffer;
using test::Tape;

constexpr Fence fence{7, 9};

std::string recorded(const std::string& tensors, std::uint64_t offset = 0) {
  Loop loop;
  std::string bytes;
  Link link(std::make_shared<Tape>(loop, bytes), fence);
  link.send({Frame::Kind::chunk, 3, offset}, Buffer::copy_of(tensors), [&] { loop.stop(); });
  loop.run();
  return bytes;
}

update::Slicing slicing_of(std::uint64_t bytes, std::uint64_t slice_bytes) {
  return {update::ModelLayout({{"w", Dtype::u8, {bytes}}}), {.most_bytes = slice_bytes}};
}

/// Receives `bytes` as one slice. Returns the slice's contents, or the cause of the failure.
std::string played(std::string bytes, std::size_t size, Fence expected = fence) {
  Loop loop;
  const update::Slicing slicing = slicing_of(size, tensor::Layout::max_bytes);
  const Buffer tensors = Buffer::unpooled(size);
  std::optional<std::string> failure;
  const SliceLink link(
      Link(std::make_shared<Tape>(loop, bytes), expected), slicing,
      {.slice = [&](SliceLink::Tag, const update::Slice&,
                    bool) { return SliceLink::Destination{tensors, [&](const Callback&) { loop.stop(); }}; },
       .failed =
           [&](const std::string& cause, bool) {
             failure = cause;
             loop.stop();
           }});
  loop.run();
  return failure ? *failure : std::string(tensors.text());
}

}  // namespace

TEST_CASE("a frame's header keeps every field") {
  REQUIRE(rc::check([](std::uint64_t transfer, std::uint64_t offset, std::uint64_t job, std::uint64_t view,
                       std::uint16_t length, bool checked) {
    const Frame frame{.kind = Frame::Kind::partial,
                      .transfer = transfer,
                      .offset = offset,
                      .checked = checked,
                      .fence = {job, view, length},
                      .length = length,
                      .checksum = transfer ^ view};
    RC_ASSERT(decode(encode(frame)) == frame);
  }));
  CHECK_THROWS_AS(decode(encode({.length = max_message_bytes + 1})), ProtocolError);
}

TEST_CASE("tensors cross a link in checksummed chunks") {
  const std::size_t size = GENERATE(1, chunk_bytes, 2 * chunk_bytes + 1);
  std::string tensors(size, 'a');
  tensors.back() = 'z';
  const std::string bytes = recorded(tensors);
  CHECK(bytes.size() == size + sizeof(FrameBytes) * ((size + chunk_bytes - 1) / chunk_bytes));
  CHECK((played(bytes, size) == tensors));
}

TEST_CASE("no changed or missing byte gets through a link") {
  const std::string tensors = "twelve bytes";
  const std::string bytes = recorded(tensors);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 0x10;
    CHECK_THAT(played(damaged, tensors.size()), Matches(".*(protocol|damaged|checksum).*"));
    CHECK(played(bytes.substr(0, i), tensors.size()) == "Connection reset by peer");
  }
}

TEST_CASE("an urgent slice overtakes those that wait and a withdrawn one is not sent") {
  const update::Slicing slicing = slicing_of(40, 8);
  Loop loop;
  std::string bytes;
  SliceLink link(Link(std::make_shared<Tape>(loop, bytes, false), fence), slicing, {});
  const auto send = [&](SliceLink::Tag tag, std::size_t index, const char* text, std::uint64_t priority) {
    link.send(tag, slicing[index], Buffer::copy_of(text), {.priority = priority});
  };
  send(1, 4, "first...", 9);
  send(1, 3, "fourth..", 9);
  send(2, 2, "never...", 0);
  send(1, 1, "second..", 1);
  send(1, 0, "third...", 1);
  link.withdraw(2);
  Timer timer(loop);
  timer.every(Duration(100), [&] {
    if (bytes.ends_with("fourth..")) loop.stop();
  });
  loop.run();
  std::string order;
  for (std::size_t at = sizeof(FrameBytes); at < bytes.size(); at += sizeof(FrameBytes) + 8)
    order += bytes.substr(at, 8);
  CHECK(order == "first...second..third...fourth..");
}

TEST_CASE("an encrypted slice is readable only with its key and only as what it was sent as") {
  const std::size_t size = GENERATE(12, chunk_bytes + 17);
  const std::string plain(size, 'a');
  const update::Slicing slicing = slicing_of(size, size);
  const trust::CipherKey key = trust::make_cipher_key();
  Loop loop;
  std::string bytes;
  Link link(std::make_shared<Tape>(loop, bytes, false), fence);
  link.send(
      {.kind = Frame::Kind::chunk}, Buffer::copy_of(plain), [&] { loop.stop(); },
      cipher_for(key, slicing[0], false));
  loop.run();

  const auto decrypted = [arrived = played(bytes, size)](const trust::Cipher& cipher) {
    const Buffer text = Buffer::copy_of(arrived);
    cipher.apply(text.bytes(), text.bytes());
    return std::string(text.text());
  };
  CHECK(bytes.find("aaaaaaaaaaaa") == std::string::npos);
  CHECK((decrypted(cipher_for(key, slicing[0], false)) == plain));
  CHECK((decrypted(cipher_for(key, slicing[0], true)) != plain));
  CHECK((decrypted(cipher_for(trust::make_cipher_key(), slicing[0], false)) != plain));
}

TEST_CASE("a frame of another job or view or place is not taken") {
  const std::string bytes = recorded("data");
  CHECK(played(bytes, 4, {8, 9}) == "a frame is for another job or view");
  CHECK(played(bytes, 4, {7, 10}) == "a frame is for another job or view");
  CHECK(played(bytes, 4, {7, 9, 1}) == "a frame is for another shard");
  CHECK(played(recorded("data", 1), 4) == "a slice is not one of this model and shard");
  CHECK(played(bytes, 3) == "a frame has the wrong length");
}

}  // namespace fedring::channels
