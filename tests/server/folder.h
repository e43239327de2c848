#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace fuseserve {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "fuseserve-test-XXXXXX";
    path_ = mkdtemp(pattern.data());
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  // Each write gets a later time than the last, however coarse the file system's clock is.
  void Write(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name) << text;
    std::filesystem::last_write_time(path_ / name, time_ += std::chrono::seconds(2));
  }

 private:
  std::filesystem::path path_;
  std::filesystem::file_time_type time_ = std::filesystem::file_time_type::clock::now();
};

}  // namespace fuseserve
