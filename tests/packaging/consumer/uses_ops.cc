#include <ATen/ops/zeros.h>

#include <iostream>

#include "ops/ops.h"

int main() { std::cout << fuseserve::ops::Softmax(at::zeros({4}))[0].item<float>() << '\n'; }
