#include "formats/json_patch.h"

#include <nlohmann/json.hpp>

#include "common/error.h"
#include "common/limits.h"

namespace ng {
namespace {

// The library's parser needs no stack, but copying, comparing and writing a value do.
struct JsonBounds : nlohmann::json_sax<nlohmann::json> {
  bool value() { return ++values <= bound::kSeededValues; }
  bool null() override { return value(); }
  bool boolean(bool /*value*/) override { return value(); }
  bool number_integer(number_integer_t /*value*/) override { return value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return value(); }
  bool string(string_t& /*value*/) override { return value(); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool key(string_t& /*name*/) override { return true; }
  bool start_object(size_t /*size*/) override { return value() && ++depth <= bound::kSeededDepth; }
  bool start_array(size_t size) override { return depth > 0 && start_object(size); }
  bool end_object() override { return depth-- > 0; }
  bool end_array() override { return end_object(); }
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception& /*why*/) override {
    return false;
  }

  size_t values = 0;
  size_t depth = 0;
};

// Null unless it is one.
nlohmann::json bounded_object(std::string_view text) {
  JsonBounds bounds;
  if (!nlohmann::json::sax_parse(text, &bounds, nlohmann::json::input_format_t::json, true, true)) return nullptr;
  nlohmann::json value = nlohmann::json::parse(text, nullptr, false, true);
  return value.is_object() ? std::move(value) : nullptr;
}

}  // namespace

bool is_json_object(std::string_view text) { return bounded_object(text).is_object(); }

std::optional<std::string> json_patched(std::string_view file, const std::vector<std::string>& patches) {
  const nlohmann::json before = bounded_object(file);
  nlohmann::json after = before;
  for (const std::string& patch : patches) {
    const nlohmann::json changes = bounded_object(patch);
    if (!changes.is_object()) throw Error("the settings to add are no JSON object; correct the profile's `json`");
    after.merge_patch(changes);
  }
  if (after == before) return std::nullopt;
  return after.dump() + "\n";
}

}  // namespace ng
