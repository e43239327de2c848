// Times every launch plan beside the one that the planner chooses, for tuning the planners.

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "bench/tune/timing.h"

int main(int argc, char** argv) {
  const std::string_view op = argc > 1 ? argv[1] : "";
  const int shown = argc > 2 ? static_cast<int>(std::strtol(argv[2], nullptr, 10)) : 4;
  if (op == "softmax") {
    fuseserve::tune::TuneSoftmax(shown);
  } else if (op == "linear") {
    fuseserve::tune::TuneLinear(shown);
  } else if (op == "convolution") {
    fuseserve::tune::TuneConvolution(shown);
  } else {
    std::fputs("usage: fuseserve-tune softmax|linear|convolution [PLANS_SHOWN]\n", stderr);
    return 2;
  }
  return 0;
}
