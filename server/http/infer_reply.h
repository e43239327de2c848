#pragma once

#include "proto/grpc_service.pb.h"
#include "server/core/request.h"
#include "server/http/message.h"

namespace fuseserve {

// JSON, followed by the bytes of each output that the request wants in binary. Those are not
// copied.
Result<HttpResponse> EncodeHttpReply(const inference::ModelInferRequest& request,
                                     const InferReply& reply);

}  // namespace fuseserve
