#pragma once

#include <functional>

#include "launcher/trust.h"

namespace ng {

// The files of a container that has yet to start, by the paths that it will see. They are hostile.
struct ImageFiles {
  std::function<std::string(const std::string&)> real_path;  // empty if nothing is there
  std::function<std::string(const std::string&)> read;       // of a real path; empty if it is no readable file
  std::function<bool(const std::string&)> is_volume;         // of a real path: it lies in one, or cannot be replaced
};

// What makes a container's programs trust its CA, besides whatever they trusted before: `variables` to set, and `files`
// to put there. `before` are the variables that it would have had. Throws Error if its files are too large.
class ImageTrust final : public BundleTrust {
 public:
  ImageTrust(const std::string& ca_pem, const Variables& before, ImageFiles image, std::string folder = kTrustFolder);

  std::map<std::string, std::string> files;  // by a path, which may pass links

 private:
  std::string locate(const std::string& path) const override;
  std::string read(const std::string& path) const override;
  std::string java_program(const Variables& before) const override;
  void put(const std::string& path, const std::string& bytes) override;
  bool put_live_bundle(const std::string& path, const std::string& bytes) override;
  // A volume's files can be swapped while the container runs, and that would take the CA from the variables too.
  bool keeps(const std::string& path) const override { return !image_.is_volume(path); }
  void spend(const std::string& path, size_t bytes) const;

  ImageFiles image_;
  std::string lent_roots_;
  mutable size_t spent_ = 0;
};

}  // namespace ng
