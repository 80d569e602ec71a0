// The protocol's thread, from joining a job to leaving it. Any thread may call these.
#pragma once

#include <memory>
#include <thread>

#include "trainer/driver.hpp"

namespace fedring::trainer {

class Session {
 public:
  Session(const Setup& setup, Belongings belongings, tensor::Pool& pool);
  Session(Session&&) = delete;
  ~Session();

  void send(roles::trainer::Input input);
  Mailbox& mailbox() { return mailbox_; }
  /// Returns once the goodbye has been sent.
  void leave(const std::string& cause);

 private:
  void run();

  Mailbox mailbox_;
  channels::Loop loop_;
  std::unique_ptr<Driver> driver_;
  std::jthread thread_;
};

}  // namespace fedring::trainer
