#pragma once

#include <cstdint>
#include <random>

namespace fuseserve::ops {

// From 1 to 2^most_bits, with small sizes about as likely as large ones.
inline int64_t RandomSize(std::mt19937_64& random, int most_bits = 13) {
  return static_cast<int64_t>(1 + random() % (uint64_t{1} << random() % (most_bits + 1)));
}

}  // namespace fuseserve::ops
