#pragma once

#include <cstddef>

#include "server/http/message.h"

namespace fuseserve {

class Service;

// The routes under /v2. A compressed body may inflate to `max_body_bytes`.
HttpHandler RestApi(Service& service, size_t max_body_bytes);

}  // namespace fuseserve
