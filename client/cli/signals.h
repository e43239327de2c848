#pragma once

#include <stop_token>

namespace fuseserve::client {

// Turns the first SIGINT, SIGTERM or SIGHUP into a stop request, so that partial files and shared
// memory are released. A second one ends the process. Call it once, before any thread starts.
std::stop_token StopOnSignal();

// The signal that asked for the stop, or 0.
int CaughtSignal();

}  // namespace fuseserve::client
