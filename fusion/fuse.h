#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fusion/options.h"
#include "fusion/report.h"

namespace torch::jit {
struct Graph;
}

namespace fuseserve::fusion {

// In the order in which they run. Any of them can be left out.
std::vector<std::string> PassNames();

// Those that set out to give a convolution another kernel or other operands.
std::vector<std::string> ConvolutionPassNames();

// Rewrites a frozen graph in place to call the fuseserve ops, which must be loaded.
//
// The graph keeps its meaning for inputs of every shape. Where an input's type states its rank or
// its data type, the result relies on that.
Report Fuse(const std::shared_ptr<torch::jit::Graph>& graph, const Options& options);

}  // namespace fuseserve::fusion
