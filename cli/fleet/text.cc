#include "cli/fleet/text.h"

#include "cli/policy/table.h"

namespace ng {

std::string settings_text(const api::Sandbox& sandbox) {
  std::string out;
  const auto line = [&](std::string_view key, std::string_view value) {
    if (!value.empty()) out += fmt::format("{:<12}{}\n", key, readable(value));
  };
  line("sandbox", sandbox.id);
  line("command", sandbox.command);
  line("directory", sandbox.directory);
  line("shut", sandbox.error);
  line("policy", sandbox.policy_name);
  line("phase", sandbox.phase);
  line("tenant", sandbox.tenant);
  for (const std::string& address : sandbox.egress_ips) line("egress", address);
  if (const auto& network = sandbox.network) {
    line("netns", network->netns);
    line("device", fmt::format("{} (MAC {}, MTU {})", network->device, network->mac, network->mtu));
    for (const auto& [address, gateway] : network->addresses)
      line("address", fmt::format("{} via {}", address, gateway));
    line("nameserver", network->nameserver);
    for (const std::string& domain : network->search) line("search", domain);
    for (const std::string& option : network->options) line("options", option);
  }
  for (const auto& [name, placeholder] : sandbox.placeholders)
    line("placeholder", fmt::format("{}={}", name, placeholder));
  return out;
}

std::string activity_text(const api::Sandbox& sandbox) {
  Table waiting{"Waiting", {"target", "program", "connections", "seconds_left"}};
  for (const LiveQuestion& question : sandbox.waiting.value_or(std::vector<LiveQuestion>())) {
    waiting.rows.push_back(
        {question.target, question.program, Cell::number(question.connections), Cell::number(question.seconds)});
  }
  Table grants{"Grants", {"target", "seconds_left"}};
  for (const api::Grant& grant : sandbox.grants) grants.rows.push_back({grant.target, Cell::number(grant.seconds)});
  Table pins{"Pins", {"name", "address", "seconds_left"}};
  for (const LivePin& pin : sandbox.pins.value_or(std::vector<LivePin>())) {
    pins.rows.push_back({pin.name, pin.address, Cell::number(pin.seconds)});
  }
  Table flows{"Flows", {"name", "destination", "protocol", "source", "sent", "received"}};
  for (const LiveFlow& flow : sandbox.flows.value_or(std::vector<LiveFlow>())) {
    flows.rows.push_back(
        {flow.name, flow.destination, flow.protocol, flow.source, Cell::size(flow.sent), Cell::size(flow.received)});
  }
  std::string out;
  for (const Table* table : {&waiting, &grants, &pins, &flows}) {
    if (!table->rows.empty()) out += "\n" + table->text();
  }
  return out;
}

std::string list_text(const api::Sandboxes& all) {
  Table table{"Sandboxes", {"id", "policy", "phase", "tenant", "egress", "shut"}};
  for (const api::Sandbox& each : all.sandboxes) {
    table.rows.push_back({each.id, each.policy_name, each.phase, each.tenant, each.egress_ips, each.error});
  }
  return table.rows.empty() ? "No sandbox is attached.\n" : table.text();
}

}  // namespace ng
