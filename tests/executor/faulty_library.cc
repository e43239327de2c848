// An op library that cannot be loaded, in one of three ways. It needs no torch.

#include <cstdlib>
#include <stdexcept>

int MissingFunction();

namespace {

[[maybe_unused]] const int initialised = []() -> int {
#if defined(FAULT_UNRESOLVED)
  return MissingFunction();
#elif defined(FAULT_THROWS)
  throw std::runtime_error("no licence file");
#else
  std::abort();
#endif
}();

}  // namespace
