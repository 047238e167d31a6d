#include "cli/doctor/proxy_trial.h"

#include <openssl/ssl.h>
#include <sys/mman.h>

#include <csignal>

#include "cli/run.h"
#include "common/error.h"
#include "common/text.h"
#include "formats/log_record.h"
#include "gate/wording.h"
#include "io/file.h"
#include "launcher/provision.h"
#include "proxy/tls/handles.h"

namespace ng {
namespace {

constexpr const char* kClientVariable = "NAMEGATE_DOCTOR_CLIENT";

}  // namespace

// The gate ends this TLS, and it is the gate that checks the server's certificate.
void run_if_trial_client(const Name& name) {
  if (own_variable(kClientVariable).empty()) return;
  alarm(bound::kProxyTrialWait.count());
  start_openssl();
  const SslContext context(checked(SSL_CTX_new(TLS_client_method())));
  const Owned<BIO, BIO_free_all> connection(checked(BIO_new_ssl_connect(context.get())));
  SSL* tls = nullptr;
  BIO_get_ssl(connection.get(), &tls);
  std::string host = name.text();
  SSL_ctrl(tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, host.data());
  host += ":443";
  BIO_ctrl(connection.get(), BIO_C_SET_CONNECT, 0, host.data());
  const std::string request = fmt::format("HEAD / HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", name.text());
  char first = 0;
  _exit(BIO_puts(connection.get(), request.c_str()) > 0 && BIO_read(connection.get(), &first, 1) == 1 ? 0 : 1);
}

std::string try_upstream_proxy(const HostOptions& options, const WebProxy& proxy, const Name& name) {
  const Fd log(must(memfd_create("doctor", MFD_CLOEXEC), "make a file in memory"));
  RunOptions run{.source = {.text = fmt::format("[[rule]]\nallow = ['{}:443']\nrequests = ['HEAD /']\n", name.text())},
                 .command = {real_path("/proc/self/exe"), "doctor", "--lookup", name.text()},
                 .log = fmt::format("/proc/self/fd/{}", log.get()),
                 .quiet = true,
                 .host = options,
                 .prepare = [](Provision& provision) { provision.set_variable(kClientVariable, "1"); }};
  const Matcher matcher(read_policy(run.source));
  const int status = run_sandbox(run);

  std::optional<Event> fault;
  read_log(run.log, [&](const LogRecord& record) {
    const std::optional<Event> event = record.event();
    if (!fault && event && (is_block(event->reason) || is_dial_failure(event->reason))) fault = event;
  });
  if (fault) {
    const std::string notice = notice_text(*fault, fix_for(*fault, matcher), /*colour=*/false);
    const bool may_be_the_name = fault->reason == Reason::kProxyRefused || fault->reason == Reason::kDialFailed;
    throw Error("through {}, {}{}", proxy.text(), trim(std::string_view(notice).substr(notice.find(' '))),
                may_be_the_name ? "; try a name that you need with --lookup NAME" : "");
  }
  if (status == 128 + SIGALRM) {
    throw Error("no answer for {} came through {} in {} s; check the proxy's address, or try another --lookup NAME",
                name.text(), proxy.text(), bound::kProxyTrialWait.count());
  }
  if (status != 0) throw Error("a request for {} through {} ended with status {}", name.text(), proxy.text(), status);
  return fmt::format("a sandbox reached https://{}/ through {}", name.text(), proxy.text());
}

}  // namespace ng
