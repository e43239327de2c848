#include "client/cli/terminal.h"

#include "client/fail.h"

namespace fuseserve::client {

std::string Printable(std::string_view text, bool keep_newlines) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_control = (byte < 0x20 || byte == 0x7f) && !(keep_newlines && c == '\n');
    result += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return result;
}

void PrintLine(std::FILE* stream, std::string_view text) {
  const std::string line = Printable(text, /*keep_newlines=*/true) + "\n";
  const bool failed = std::fputs(line.c_str(), stream) < 0 || std::fflush(stream) != 0;
  if (failed && stream == stdout) FailWithErrno("write", "standard output");
}

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputc('\n', stderr);
}

void ProgressBar::Update(int64_t requests_done, int64_t request_count) {
  const Clock::time_point now = Clock::now();
  if (!enabled_ || request_count < 2) return;
  if (now < next_draw_ && requests_done < request_count) return;
  next_draw_ = now + std::chrono::milliseconds(100);
  drawn_ = true;

  constexpr size_t kWidth = 24;
  const double done = static_cast<double>(requests_done) / static_cast<double>(request_count);
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const std::string line = fmt::format(
      "\r[{:<{}}] {:3}% {}/{} requests {:5.0f} MB/s {:4.0f} s left",
      std::string(static_cast<size_t>(done * kWidth), '#'), kWidth, static_cast<int>(done * 100),
      requests_done, request_count, done * static_cast<double>(total_bytes_) / seconds / 1e6,
      seconds / done - seconds);
  std::fputs(line.c_str(), stderr);
}

}  // namespace fuseserve::client
