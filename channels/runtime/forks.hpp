// Keeps sockets out of child processes, such as a data loader's workers. A child that held them would keep
// them open when this process closes them or dies, and its peers would have to wait for a timeout.
#pragma once

namespace fedring::channels {

/// Any thread may call it. There is nothing to undo when the socket is closed.
void keep_from_children(int socket);

}  // namespace fedring::channels
