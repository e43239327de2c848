#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "client/client.h"

namespace fuseserve::client {

// POSIX shared memory that is registered with the server for as long as this object lives.
// The server must run on this machine, as this user or as root.
class SharedRegion {
 public:
  SharedRegion(const ConnectionOptions& options, size_t size);
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  ~SharedRegion();

  const std::string& name() const { return name_; }
  const std::shared_ptr<char>& memory() const { return memory_; }

 private:
  std::unique_ptr<Connection> connection_;
  std::string name_;
  std::shared_ptr<char> memory_;
};

}  // namespace fuseserve::client
