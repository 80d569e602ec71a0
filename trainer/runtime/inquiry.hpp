// Asks the root aggregator something before the trainer's loop has begun, over a connection that lasts only
// as long as the call. The job does not take the caller for a member, so nobody's round waits for it.
//
// The calls block, and call `while_waiting` now and then. They give up as a trainer does, by throwing
// InputError, RunError or JobEnded.
#pragma once

#include "channels/runtime/loop.hpp"
#include "roles/protocol/requests.hpp"
#include "trainer/runtime/setup.hpp"

namespace fedring::trainer {

roles::RunConfig ask_for_config(const Setup& setup, const channels::Callback& while_waiting);
roles::SumReply ask_for_sum(const Setup& setup, roles::SumRequest sum,
                            const channels::Callback& while_waiting);

}  // namespace fedring::trainer
