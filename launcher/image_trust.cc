#include "launcher/image_trust.h"

#include "common/limits.h"
#include "common/text.h"

namespace ng {

ImageTrust::ImageTrust(const std::string& ca_pem, const Variables& before, ImageFiles image)
    : BundleTrust(ca_pem), image_(std::move(image)) {
  // The variables displace the roots that Node and pip bring along, so an image without a bundle gets this machine's.
  if (system_roots().empty()) lent_roots_ = read_system_roots();
  trust_in_bundles(ca_pem, before);
  trust_in_java(before);
  // For when the store is rebuilt. Debian's tool for that may be yet to be installed.
  for (const char* folder : kLocalCaFolders) {
    if (folder == kLocalCaFolders[0] || !locate(folder).empty())
      put(fmt::format("{}/{}.crt", folder, ca_.name), ca_pem);
  }
}

std::string ImageTrust::locate(const std::string& path) const {
  if (!lent_roots_.empty() && path == kSystemBundles[0]) return path;
  return path.empty() ? "" : image_.real_path(path);
}

std::string ImageTrust::read(const std::string& path) const {
  if (!lent_roots_.empty() && path == kSystemBundles[0]) return lent_roots_;
  const std::string real = locate(path);
  return real.empty() ? "" : image_.read(real);
}

std::string ImageTrust::java_program(const Variables& before) const {
  const std::string folders = value_in(before, "PATH").substr(0, bound::kImagePathBytes);
  for (const std::string_view folder : split(folders, ':')) {
    if (std::string found = locate(fmt::format("{}/java", folder)); !found.empty()) return found;
  }
  return "";
}

// A volume's files can be swapped while the container runs, and that would take the CA from the variables too.
bool ImageTrust::put_live_bundle(const std::string& path, const std::string& bytes) {
  if (image_.is_volume(path)) return false;
  put(path, bytes);
  return true;
}

}  // namespace ng
