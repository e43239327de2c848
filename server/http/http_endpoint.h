#pragma once

#include <memory>

#include "server/http/message.h"
#include "server/service/endpoint.h"

namespace fuseserve {

// Serves HTTP/1.1 on `threads` threads of its own. Drain it before destroying it.
Result<std::unique_ptr<Endpoint>> StartHttp(const EndpointOptions& options, int threads,
                                            HttpHandler handler);

}  // namespace fuseserve
