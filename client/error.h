#pragma once

#include <stdexcept>

namespace fuseserve::client {

// What the library throws. The message is written for the person who ran the program.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fuseserve::client
