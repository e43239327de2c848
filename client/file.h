#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "client/tensor.h"

namespace fuseserve::client {

// Closes a file descriptor when it goes out of scope.
class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_;
};

// Maps `size` bytes of `file` until the last owner is gone. `path` is for error messages.
std::shared_ptr<char> Map(const Descriptor& file, size_t size, bool writable,
                          std::string_view path);

// A file's content: mapped, so that it may exceed memory, or read to its end if it is a pipe.
Bytes ReadFile(const std::string& path);

// A file that appears whole at Commit, or not at all. Pipes and devices are written in place.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  ~OutputFile();

  void Write(std::string_view bytes);
  void Commit();

 private:
  std::string path_;
  std::string partial_path_;  // Empty once committed, or when writing in place.
  Descriptor file_;
};

}  // namespace fuseserve::client
