#include "review/known_hosts.h"

#include <libpsl.h>

#include <algorithm>

#include "common/text.h"
#include "formats/syntax.h"

namespace ng {
namespace {

constexpr std::string_view kUploadHosts =
    "github.com api.github.com gist.github.com uploads.github.com gitlab.com bitbucket.org api.bitbucket.org "
    "codeberg.org dev.azure.com upload.pypi.org test.pypi.org crates.io rubygems.org www.nuget.org plugins.gradle.org "
    "central.sonatype.com registry-1.docker.io ghcr.io *.pkg.github.com quay.io gcr.io *.pkg.dev huggingface.co "
    "storage.googleapis.com www.googleapis.com s3.amazonaws.com api.anthropic.com api.openai.com "
    "generativelanguage.googleapis.com docs.google.com drive.google.com script.google.com content.dropboxapi.com "
    "pastebin.com transfer.sh 0x0.st file.io webhook.site slack.com hooks.slack.com discord.com api.telegram.org "
    "sentry.io *.ingest.sentry.io *.ngrok.io *.ngrok-free.app *.trycloudflare.com *.m.pipedream.net";
constexpr std::string_view kAnyContentHosts =
    "raw.githubusercontent.com gist.githubusercontent.com objects.githubusercontent.com codeload.github.com "
    "release-assets.githubusercontent.com pkg-containers.githubusercontent.com pypi.org files.pythonhosted.org "
    "static.crates.io proxy.golang.org repo.maven.apache.org repo1.maven.org api.nuget.org unpkg.com "
    "cdn.jsdelivr.net esm.sh *.hf.co";
constexpr std::string_view kDnsHosts =
    "dns.google dns.google.com cloudflare-dns.com *.cloudflare-dns.com one.one.one.one dns.quad9.net doh.opendns.com "
    "dns.nextdns.io dns.adguard-dns.com doh.cleanbrowsing.org dns.mullvad.net dns.alidns.com doh.pub "
    "1.1.1.1 1.0.0.1 8.8.8.8 8.8.4.4 9.9.9.9 208.67.222.222 2606:4700:4700::1111 2001:4860:4860::8888 2620:fe::fe";

// Customers' names lie below these, which the Public Suffix List does not show.
constexpr std::string_view kCloudDomains =
    "amazonaws.com on.aws storage.googleapis.com googleusercontent.com cloudfunctions.net run.app pkg.dev "
    "blob.core.windows.net cloudapp.azure.com azureedge.net azurefd.net azurecr.io r2.cloudflarestorage.com "
    "akamaized.net akamaihd.net fastly.net aliyuncs.com oraclecloud.com digitaloceanspaces.com linodeobjects.com "
    "backblazeb2.com app.github.dev sharepoint.com atlassian.net slack.com jfrog.io ngrok-free.app ingest.sentry.io";
// And below each region or service of these.
constexpr std::string_view kRegionalDomains = "amazonaws.com aliyuncs.com oraclecloud.com digitaloceanspaces.com";

}  // namespace

const std::vector<KnownHost>& known_hosts() {
  static const std::vector<KnownHost> kHosts = [] {
    using enum KnownHost::Risk;
    std::vector<KnownHost> hosts;
    for (const auto& [list, risk] :
         {std::pair(kUploadHosts, kUploads), std::pair(kAnyContentHosts, kAnyContent), std::pair(kDnsHosts, kDns)}) {
      for (const std::string_view text : split(list, ' ')) hosts.push_back({parse_target(text), risk});
    }
    return hosts;
  }();
  return kHosts;
}

bool is_shared_domain(const Name& name) {
  static const std::vector<std::string_view> kClouds = split(kCloudDomains, ' ');
  static const std::vector<std::string_view> kRegional = split(kRegionalDomains, ' ');
  const std::string& text = name.text();
  const std::string dotted = "." + text;
  return psl_is_public_suffix(psl_builtin(), text.c_str()) ||
         psl_is_public_suffix(psl_builtin(), ("a" + dotted).c_str()) ||
         std::ranges::any_of(kClouds,
                             [&](std::string_view cloud) { return cloud == text || cloud.ends_with(dotted); }) ||
         std::ranges::count(kRegional, std::string_view(text).substr(text.find('.') + 1)) != 0;
}

std::string registered_domain(const Name& name) {
  const char* domain = psl_registrable_domain(psl_builtin(), name.text().c_str());
  return domain ? domain : name.text();
}

}  // namespace ng
