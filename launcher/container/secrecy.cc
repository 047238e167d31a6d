#include "launcher/container/secrecy.h"

#include "common/error.h"
#include "common/text.h"
#include "launcher/proxy_hiding.h"

namespace ng {

void check_no_value_in(const ContainerCommand& command, const Provision& provision) {
  std::vector<std::string> words = command.options;
  words.insert(words.end(), command.image_and_arguments.begin() + 1, command.image_and_arguments.end());
  words.insert(words.end(), {command.hostname, command.hosts});
  if (const std::string advice = provision.advice_on_values_in(words); !advice.empty()) throw Error("{}", advice);
}

std::string env_file_copy(std::string_view text, const Provision& provision, const HostOptions& options,
                          const Proxying& proxying) {
  std::string copy;
  for (size_t end = 0; !text.empty(); text.remove_prefix(end)) {
    end = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string line = provision.with_placeholders(text.substr(0, end)).value_or("");
    const std::string_view start = std::string_view(line).substr(0, line.find('=') + 1);
    const std::string name(trim(start.substr(0, start.size() - 1)));
    const std::string value(trim(std::string_view(line).substr(start.size())));
    Variables parts{{name, value}, {"=", line}};  // a comment can have a login before its =
    hide_proxy_variables(parts, options, proxying);
    if (parts.size() == 2) copy += parts["="];
  }
  return copy;
}

}  // namespace ng
