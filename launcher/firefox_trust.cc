// The preferences start an AutoConfig script. A recent Firefox looks for that in /etc/firefox first. Version 140 and
// older look only in their own folder, and do not start unless it is there. So the script has the name of a file that
// every Firefox has, and an "obscure value" under which that file's text reads as one line, which AutoConfig skips.
// Those versions then fetch the late script from its URL, once the profile is open.

#include "launcher/firefox_trust.h"

#include <fmt/format.h>

#include "common/text.h"

namespace ng {
namespace {

constexpr int kObscureValue = 128;

constexpr std::string_view kOpenDatabase = R"js((database => {
  Components.classes["@mozilla.org/psm;1"].getService();
  const { ctypes } = ChromeUtils.importESModule("resource://gre/modules/ctypes.sys.mjs");
  const nss = ctypes.open("libnss3.so");
  nss.declare("SECMOD_OpenUserDB", ctypes.default_abi, ctypes.voidptr_t, ctypes.char.ptr)(database);
}))js";

// Firefox keeps a copy of a script that it has fetched.
constexpr std::string_view kRemoveCopy = R"js(
Services.tm.dispatchToMainThread(() => {
  const copy = Services.dirsvc.get("ProfD", Components.interfaces.nsIFile);
  copy.append("failover.jsc");
  copy.remove(false);
});
)js";

// There can be only one script, so ours ends by running the one that it displaces, such as Playwright's.
constexpr std::string_view kRunDisplaced = R"js(
Components.utils.evalInSandbox((() => {
  const { classes, interfaces } = Components;
  const find = (start, path) => {
    const file = Services.dirsvc.get(start, interfaces.nsIFile);
    path.split("/").forEach(name => file.append(name));
    return file.exists() && file.isReadable() ? [file] : [];
  };
  const read = file => {
    const source = classes["@mozilla.org/network/file-input-stream;1"].createInstance(interfaces.nsIFileInputStream);
    const stream = classes["@mozilla.org/binaryinputstream;1"].createInstance(interfaces.nsIBinaryInputStream);
    source.init(file, -1, -1, 0);
    stream.setInputStream(source);
    return stream.readByteArray(stream.available());
  };
  const text = (bytes, shift = 0) => bytes.map(byte => String.fromCharCode((byte - shift) & 255)).join("");

  const settings = { obscure_value: 13, global_config_url: "" };
  const setting = /^\s*(?:lockP|p)ref\(\s*["'](?:general\.config|autoadmin)\.(\w+)["']\s*,\s*["']?([^"',)]*)/gm;
  const folders = ["defaults/pref", "browser/defaults/preferences", "browser/defaults/syspref"];
  for (const folder of [...folders.flatMap(path => find("GreD", path)), ...find("SysConfD", "defaults/pref")]) {
    const files = [...folder.directoryEntries].filter(file => /(?<!^0-namegate)\.js$/.test(file.leafName));
    for (const file of files.sort((a, b) => (a.leafName < b.leafName ? 1 : -1))) {
      if (!file.exists() || !file.isFile() || !file.isReadable() || file.fileSize === 0) continue;
      for (const [, name, value] of text(read(file)).matchAll(setting)) settings[name] = value;
    }
  }
  defaultPref("autoadmin.global_config_url", settings.global_config_url);
  const [script] = settings.filename ? ["SysConfD", "GreD"].flatMap(start => find(start, settings.filename)) : [];
  return script ? text(read(script), Number(settings.obscure_value)).replace(/^.*/, "") : "";
})(), globalThis);
)js";

}  // namespace

FirefoxFiles::FirefoxFiles(std::string_view database) {
  preferences = fmt::format(R"(// Makes Firefox trust this sandbox's CA.
pref("general.config.filename", "platform.ini");
pref("general.config.obscure_value", {});
pref("general.config.sandbox_enabled", false);
pref("autoadmin.global_config_url", "file://{}");
)",
                            kObscureValue, kLateScriptPath);
  const std::string open = fmt::format("{}({})", kOpenDatabase, json_string(database));
  late_script = fmt::format("{};{}{}", open, kRemoveCopy, kRunDisplaced);
  script = fmt::format("\nServices.obs.addObserver(() => {}, \"profile-after-change\");{}", open, kRunDisplaced);
  for (char& c : script) c = static_cast<char>(c + kObscureValue);
}

}  // namespace ng
