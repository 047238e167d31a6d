// A Content-Type on the first line, and then a body. However the body is cut, the same fields are found in it.

#include "proxy/secrets/form.h"

#include "fuzz/fuzz.h"

void ng::fuzz(std::string_view input) {
  const size_t line = std::min(input.find('\n'), input.size());
  const Head request{.method = "POST", .fields = {{"Content-Type", std::string(input.substr(0, line))}}};
  const std::string_view body = input.substr(std::min(line + 1, input.size()));
  const auto fields_by = [&](size_t piece) -> std::optional<Fields> {
    FormReader reader(request);
    Fields fields;
    size_t taken = 0;
    const auto on_field = [&](const FormField& field) {
      expect(field.at + field.size <= body.size() && (!field.certain || field.at >= taken));
      if (field.certain) taken = field.at + field.size;
      fields.push_back({field.name, field.value + std::string(body.substr(field.at, field.size))});
    };
    for (size_t at = 0; at < body.size(); at += piece) reader.read(body.substr(at, piece), false, on_field);
    reader.read("", true, on_field);
    return reader.flaw().empty() ? std::optional(fields) : std::nullopt;
  };
  expect(fields_by(1) == fields_by(body.size()));
}
