#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "client/error.h"

namespace fuseserve::client {

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

// Throws, for example, "cannot read x.npy: No such file or directory".
[[noreturn]] inline void FailWithErrno(std::string_view action, std::string_view object) {
  const int code = errno;
  Fail("cannot {} {}: {}", action, object, std::generic_category().message(code));
}

}  // namespace fuseserve::client
