#include "client/rpc/shared_region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "client/fail.h"
#include "client/file.h"
#include "client/rpc/connection.h"

namespace fuseserve::client {
namespace {

// A cancelled registration might still take effect, and nothing would undo it.
ConnectionOptions Unstoppable(ConnectionOptions options) {
  options.stop = {};
  return options;
}

}  // namespace

SharedRegion::SharedRegion(const ConnectionOptions& options, size_t size)
    : connection_(std::make_unique<Connection>(Unstoppable(options))),
      name_(fmt::format("fuseserve-client-{}-{:08x}", getpid(), std::random_device()())) {
  const std::string key = "/" + name_;
  const Descriptor file(shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  if (file.get() < 0) FailWithErrno("create shared memory", key);
  // The name is needed only until the server has opened it. Then a crash leaves no file behind.
  const std::unique_ptr<const char, int (*)(const char*)> unlink_on_return(key.c_str(), shm_unlink);

  // Reserved now, because touching a page that a full /dev/shm cannot supply raises SIGBUS.
  if (const int code = posix_fallocate(file.get(), 0, static_cast<off_t>(size))) {
    Fail("cannot reserve {} bytes in /dev/shm: {}; send fewer rows at a time", size,
         std::generic_category().message(code));
  }
  memory_ = Map(file, size, /*writable=*/true, key);

  inference::SystemSharedMemoryRegisterRequest request;
  request.set_name(name_);
  request.set_key(key);
  request.set_byte_size(size);
  try {
    connection_->Call(&Stub::SystemSharedMemoryRegister, request);
  } catch (const Error& error) {
    Fail(
        "cannot share memory with the server, which needs --allow-client-shm and this user's "
        "/dev/shm: {}",
        error.what());
  }
}

SharedRegion::~SharedRegion() {
  inference::SystemSharedMemoryUnregisterRequest request;
  request.set_name(name_);
  inference::SystemSharedMemoryUnregisterResponse response;
  // If this fails the server is gone, and its mapping with it.
  static_cast<void>(connection_->TryCall(&Stub::SystemSharedMemoryUnregister, request, response));
}

}  // namespace fuseserve::client
