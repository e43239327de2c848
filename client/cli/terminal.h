#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace fuseserve::client {

// `text` with its control characters as escapes, so that it cannot drive a terminal.
std::string Printable(std::string_view text, bool keep_newlines = false);

// Writes Printable(text) and a newline. Throws if standard output cannot be written.
void PrintLine(std::FILE* stream, std::string_view text);

// A bar on standard error, redrawn in place at most ten times a second.
class ProgressBar {
 public:
  // `total_bytes` is the size of the whole job, for the rate.
  ProgressBar(bool enabled, int64_t total_bytes) : enabled_(enabled), total_bytes_(total_bytes) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Update(int64_t requests_done, int64_t request_count);

 private:
  using Clock = std::chrono::steady_clock;

  bool enabled_;
  int64_t total_bytes_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_ = start_;
};

}  // namespace fuseserve::client
