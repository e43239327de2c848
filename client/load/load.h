#pragma once

#include <chrono>
#include <vector>

#include "client/client.h"
#include "client/load/report.h"
#include "client/split.h"

namespace fuseserve::client {

struct LoadOptions {
  using Seconds = std::chrono::duration<double>;

  // The inputs are cut into requests as for Infer, and sent round and round.
  SplitOptions split;
  // Requests a second, evenly spaced. With 0, each reply sets off the next request.
  double rate = 0;
  // The most requests in flight.
  int concurrency = 1;
  // Each has its own thread. There are never more than `concurrency`.
  int connections = 4;
  Seconds warmup{1};
  Seconds duration{10};
  // Outputs for the whole of the inputs. If there are any, only these are asked for.
  std::vector<Tensor> expected;
  double tolerance = 1e-5;  // See FindDifference.
};

// Runs a load test. Failed requests and wrong replies are counted; it throws only if it cannot
// start. A stop request on the client ends it early, with a report of the time that it ran.
LoadReport RunLoad(const Client& client, const ModelInfo& model, const std::vector<Tensor>& inputs,
                   const LoadOptions& options);

}  // namespace fuseserve::client
