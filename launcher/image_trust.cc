#include "launcher/image_trust.h"

#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace ng {
namespace {

std::string read_in_image(const ImageFiles& image, const std::string& path) {
  const std::string real = path.empty() ? "" : image.real_path(path);
  return real.empty() ? "" : image.read(real);
}

}  // namespace

ImageTrust::ImageTrust(const std::string& ca_pem, const Variables& before, ImageFiles image, std::string folder)
    : BundleTrust(ca_pem, read_in_image(image, kDebianJavaSettings), std::move(folder)), image_(std::move(image)) {
  // The variables displace the roots that Node and pip bring along, so an image without a bundle gets this machine's.
  if (system_roots().empty()) lent_roots_ = read_system_roots();
  trust_in_bundles(ca_pem, before);
  trust_in_java(before, bound::kImagePkcs12Iterations);
  // For when the store is rebuilt. Debian's tool for that may be yet to be installed.
  for (const char* sources : kLocalCaFolders) {
    if (sources == kLocalCaFolders[0] || !locate(sources).empty())
      put(fmt::format("{}/{}.crt", sources, ca_.name), ca_pem);
  }
}

std::string ImageTrust::locate(const std::string& path) const {
  if (!lent_roots_.empty() && path == kSystemBundles[0]) return path;
  return path.empty() ? "" : image_.real_path(path);
}

std::string ImageTrust::read(const std::string& path) const {
  if (!lent_roots_.empty() && path == kSystemBundles[0]) return lent_roots_;
  std::string bytes = read_in_image(image_, path);
  spend(path, bytes.size());
  return bytes;
}

void ImageTrust::put(const std::string& path, const std::string& bytes) {
  spend(path, bytes.size());
  files[path] = bytes;
}

void ImageTrust::spend(const std::string& path, size_t bytes) const {
  spent_ += bytes;
  if (spent_ <= bound::kImageTrustBytes) return;
  throw Error(
      "the container's CA bundles and Java stores, with their copies, pass {} at {}; make them fewer or smaller",
      size_text(bound::kImageTrustBytes), printable(path));
}

std::string ImageTrust::java_program(const Variables& before) const {
  const std::string folders = value_in(before, "PATH").substr(0, bound::kImagePathBytes);
  for (size_t count = 0; const std::string_view folder : split(folders, ':')) {
    if (++count > bound::kImagePathFolders) break;
    if (std::string found = locate(fmt::format("{}/java", folder)); !found.empty()) return found;
  }
  return "";
}

bool ImageTrust::put_live_bundle(const std::string& path, const std::string& bytes) {
  if (!keeps(path)) return false;
  put(path, bytes);
  return true;
}

}  // namespace ng
