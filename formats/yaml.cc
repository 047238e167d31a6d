#include <yaml.h>

#include <map>

#include "common/error.h"
#include "common/fd.h"
#include "common/limits.h"
#include "formats/document.h"

namespace ng {
namespace {

class YamlReader {
 public:
  YamlReader(std::string_view text, const std::string& path) : path_(path) {
    yaml_parser_initialize(&parser_);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  }

  Node documents() {
    Node all{.kind = Node::Kind::kList};
    while (next() != YAML_STREAM_END_EVENT) {
      if (event_.type != YAML_DOCUMENT_START_EVENT) continue;
      next();
      all.children.push_back(value(0));
    }
    return all;
  }

 private:
  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_)) return event_.type;
    throw Error("{}:{}: {}; correct the file, or name its real format with --from", path_,
                parser_.problem_mark.line + 1, parser_.problem ? parser_.problem : "it is not YAML or JSON");
  }

  // Aliases are copied, so their copies count too.
  void count(const Node& node, size_t depth) {
    bytes_ += node.text.size() + node.key.size();
    if (++values_ > bound::kDocumentValues || depth > 2 * bound::kDocumentDepth || bytes_ > 2 * bound::kPolicyBytes) {
      throw Error("{}:{}: the file is too large or too deeply nested; is it the right file?", path_, node.line);
    }
    for (const Node& child : node.children) count(child, depth + 1);
  }

  Node value(size_t depth) {
    const auto text = [](const yaml_char_t* bytes) { return bytes ? reinterpret_cast<const char*>(bytes) : ""; };
    Node node{.kind = Node::Kind::kString, .line = static_cast<int>(event_.start_mark.line + 1)};
    count(node, depth);
    std::string anchor;
    if (event_.type == YAML_ALIAS_EVENT) {
      const auto found = anchors_.find(text(event_.data.alias.anchor));
      if (found == anchors_.end()) throw Error("{}:{}: this alias has no anchor; define one above", path_, node.line);
      count(found->second, depth);
      return found->second;
    }
    if (event_.type == YAML_SCALAR_EVENT) {
      anchor = text(event_.data.scalar.anchor);
      node.text.assign(text(event_.data.scalar.value), event_.data.scalar.length);
    } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
      anchor = text(event_.data.sequence_start.anchor);
      node.kind = Node::Kind::kList;
      while (next() != YAML_SEQUENCE_END_EVENT) node.children.push_back(value(depth + 1));
    } else {
      anchor = text(event_.data.mapping_start.anchor);
      node.kind = Node::Kind::kTable;
      std::vector<Node> merged;  // last, so that the table's own keys are found first
      while (next() != YAML_MAPPING_END_EVENT) {
        const std::string key = value(depth + 1).text;
        next();
        Node member = value(depth + 1);
        member.key = key;
        if (key == "<<" && member.kind != Node::Kind::kTable) {
          throw Error("{}:{}: << can merge only one table here; write the keys out", path_, member.line);
        }
        if (key == "<<") {
          merged = std::move(member.children);
        } else {
          node.children.push_back(std::move(member));
        }
      }
      node.children.insert(node.children.end(), merged.begin(), merged.end());
    }
    if (!anchor.empty()) {
      count(node, depth);
      anchors_[anchor] = node;
    }
    return node;
  }

  const std::string& path_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  const Owned<yaml_parser_t, yaml_parser_delete> parser_owner_{&parser_};
  const Owned<yaml_event_t, yaml_event_delete> event_owner_{&event_};
  std::map<std::string, Node> anchors_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Node parse_yaml(std::string_view text, const std::string& path) { return YamlReader(text, path).documents(); }

}  // namespace ng
