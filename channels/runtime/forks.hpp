// Keeps sockets out of child processes, such as a data loader's workers. A child that held a socket would
// keep it open when this process closes it or dies, and the peer would have to wait for a timeout.
#pragma once

namespace fedring::channels {

/// Any thread may call this. There is nothing to undo when the socket is closed.
void keep_from_children(int socket);

}  // namespace fedring::channels
