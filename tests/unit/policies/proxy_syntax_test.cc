#include "formats/proxy_syntax.h"

#include <absl/strings/escaping.h>
#include <gmock/gmock.h>

#include "common/error.h"
#include "formats/proxy_settings.h"
#include "formats/spelling.h"

namespace ng {
namespace {

std::string proxy_read_from(std::string_view url) try {
  const WebProxy proxy = parse_proxy_url(url);
  std::string login;
  absl::Base64Unescape(proxy.credentials, &login);
  return fmt::format("{}{} {}", proxy.tls ? "tls " : "", proxy.text(), login);
} catch (const Error& error) {
  return error.what();
}

std::string direct_targets(std::string_view text) {
  std::vector<std::string> texts;
  for (const Target& target : parse_no_proxy(text)) {
    EXPECT_EQ(target.ports == Ports::all(), !target.ports_written);
    texts.push_back(target.text());
  }
  return join(texts, " ");
}

TEST(ProxyUrl, IsReadAsPeopleWriteIt) {
  EXPECT_EQ(proxy_read_from("proxy.test:3128"), "proxy.test:3128 ");
  EXPECT_EQ(proxy_read_from(" HTTP://Proxy.Test./\r\n"), "proxy.test:80 ");
  EXPECT_EQ(proxy_read_from("https://[2001:db8::1]"), "tls [2001:db8::1]:443 ");
  EXPECT_EQ(proxy_read_from("http://a.localhost:8080"), "localhost:8080 ");
  EXPECT_EQ(proxy_read_from("http://me%40corp:p%3A+%0d@192.0.2.1:8080/"), "192.0.2.1:8080 me@corp:p:+\r");
  EXPECT_EQ(proxy_read_from(R"(CORP\me:p@s/s#://w@proxy.test)"), R"(proxy.test:80 CORP\me:p@s/s#://w)");
  EXPECT_EQ(proxy_read_from("http://token@proxy.test"), "proxy.test:80 token:");
}

TEST(ProxyUrl, IsRefusedIfItCouldBeMisread) {
  for (const char* url : {"proxy.test:0", "proxy.test:", "proxy.test:68664"})
    EXPECT_THAT(proxy_read_from(url), testing::HasSubstr("its port")) << url;
  for (const char* url : {"", "http://", "10.1.2", "a..test", "2001:db8::1", "a.test,b.test", "a.test?x"})
    EXPECT_THAT(proxy_read_from(url), testing::HasSubstr("write one like")) << url;
  EXPECT_THAT(proxy_read_from("a%3Ab:c@proxy.test"), testing::HasSubstr("colon"));
}

TEST(NoProxy, IsATargetOrElseAListAsInTheVariable) {
  EXPECT_EQ(direct_targets("a.test"), "a.test");
  EXPECT_EQ(direct_targets("a.test:80,8000-8010"), "a.test:80,8000-8010");
  EXPECT_EQ(direct_targets(".a.test"), "a.test *.a.test");
  EXPECT_EQ(direct_targets("localhost,127.0.0.1,::1,<local>;a.test:81, *.b.test 10.0.0.0/8,"),
            "a.test:81 *.a.test:81 *.b.test 10.0.0.0/8");
  EXPECT_EQ(direct_targets("*"), "any_public_name 0.0.0.0/0 ::/0");
}

TEST(ProxySettings, AreTakenOutAndAllElseStays) {
  struct Case {
    std::string path, text, rest, urls;
  };
  for (const Case& each : std::vector<Case>{
           {"/h/.npmrc", "a=1\r\nhttps-proxy = \"http://p:1\"\r\n;proxy=http://u:w@q\r\n# proxy=x\r\nproxy=false",
            "a=1\r\n# proxy=x\r\nproxy=false", "http://p:1 http://u:w@q"},
           {"/h/.curlrc", "-x p:1\r-X GET\n-u me\n-U me:w\n--proxy-user = me:w\n", "-X GET\n-u me\n", "p:1"},
           {"/h/.yarnrc.yml", "httpsProxy: \"http://p:1\"\nb: 2\n", "b: 2\n", "http://p:1"},
           {"/h/.condarc", "proxy_servers:\n\n  # ours\n  https: http://p:1\nchannels:\n  - a\n",
            "\nchannels:\n  - a\n", "http://p:1"},
           {"/h/pip.conf", "[global]\nproxy =\n  p:1\ntimeout = 1\n", "[global]\ntimeout = 1\n", "p:1"},
           {"/h/gradle.properties", "systemProp.https.proxyHost=p\nsystemProp.https.proxyPassword=w\na=1", "a=1", "p"},
           {"/h/.gitconfig", "[http]\n[http \"https://a\"]\n\tproxy = p:1\n\tsslVerify\n",
            "[http]\n[http \"https://a\"]\n\tsslVerify\n", "p:1"},
           {"/etc/apt/apt.conf", R"(Acquire { http { Proxy "http://p:1"; Proxy::a "DIRECT"; }; X "http://q"; };)",
            R"(Acquire { http { Proxy "DIRECT"; Proxy::a "DIRECT"; }; X "http://q"; };)", "http://p:1"},
           {"/h/settings.xml", "<a><!-- <proxy></proxy> --><proxy><host>p</host><port> 1 </port></proxy></a>",
            "<a><!-- <proxy></proxy> --></a>", "p:1"},
           {"/h/.bashrc", "export http_proxy=\"p:1\" A=1; alias on='export HTTPS_PROXY=q'\nno_proxy=$(a b) GOPROXY=r",
            "export _withheld= A=1; alias on='export _withheld='\n_withheld=$(a b) GOPROXY=r", "p:1 q"},
       }) {
    const ProxySettings settings = take_out_proxies(each.path, each.text);
    EXPECT_EQ(settings.rest, each.rest) << each.path;
    EXPECT_EQ(join(settings.urls, " "), each.urls) << each.path;
  }
}

}  // namespace
}  // namespace ng
