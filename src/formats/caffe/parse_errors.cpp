#include "formats/caffe/parse_errors.h"

#include <fmt/ranges.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "formats/caffe/unknown_names.h"
#include "proto/net.pb.h"

namespace lockstep::inline formats {
namespace {

using google::protobuf::io::Tokenizer;

constexpr std::size_t kMostComplaints = 20;

// The n-th piece of text in double quotes, from 0.
std::string quoted_part(std::string_view text, int n) {
  for (int i = 0; i <= 2 * n; ++i) text.remove_prefix(text.find('"') + 1);
  return std::string(text.substr(0, text.find('"')));
}

TextPosition position_of(const Tokenizer::Token& token) { return {token.line, token.column}; }

bool opens_block(const Tokenizer::Token& token) { return token.text == "{" || token.text == "<"; }

bool closes_block(const Tokenizer::Token& token) { return token.text == "}" || token.text == ">"; }

// Reads on from a layer's opening brace to its closing one. Returns nothing if its type is known,
// or is not written in a way that names one.
std::optional<UnknownLayer> scan_layer(Tokenizer& tokens, bool is_v1) {
  UnknownLayer layer{.is_v1 = is_v1, .first = position_of(tokens.current())};
  bool is_unknown = false;
  std::string field;
  for (int depth = 1; depth > 0 && tokens.Next();) {
    const Tokenizer::Token& token = tokens.current();
    if (opens_block(token)) ++depth;
    if (closes_block(token)) --depth;
    if (depth > 1) continue;
    const bool is_text = token.type == Tokenizer::TYPE_STRING;
    const bool is_word = token.type == Tokenizer::TYPE_IDENTIFIER;
    if (tokens.previous().text != ":") {
      if (is_word) field = token.text;
    } else if (field == "name" && is_text) {
      Tokenizer::ParseString(token.text, &layer.name);
    } else if (field == "type" && is_text) {
      Tokenizer::ParseString(token.text, &layer.type);
      is_unknown = is_v1 || !is_layer_type(layer.type);
    } else if (field == "type" && is_word && is_v1) {
      layer.type = token.text;
      is_unknown = !proto::V1LayerParameter::LayerType_descriptor()->FindValueByName(layer.type);
    }
  }
  layer.last = position_of(tokens.current());
  return is_unknown ? std::optional(layer) : std::nullopt;
}

// The parser does not say which layer a complaint is about, and may stop before it has read that
// layer's type. So this goes through the tokens of the net, or of the solver with nets in it.
std::vector<UnknownLayer> find_unknown_layers(std::string_view text) {
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  ComplaintCollector ignored;
  Tokenizer tokens(&stream, &ignored);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  std::vector<UnknownLayer> layers;
  for (std::string field; tokens.Next();) {
    if (tokens.current().type == Tokenizer::TYPE_IDENTIFIER) field = tokens.current().text;
    if (!opens_block(tokens.current()) || (field != "layer" && field != "layers")) continue;
    if (auto layer = scan_layer(tokens, field == "layers")) layers.push_back(std::move(*layer));
  }
  return layers;
}

}  // namespace

void ParseErrors::raise() const {
  if (!lines_.empty()) fail("{}", fmt::join(lines_, "\n"));
}

void ParseErrors::error(TextPosition position, const std::string& message) {
  // Errors that follow the first syntax error are noise.
  if (std::exchange(broken_, true)) return;
  const bool is_unknown_value = message.starts_with("Unknown enumeration value");
  const bool is_about_value = is_unknown_value || message.starts_with("Expected integer or ident");
  if (is_about_value && blame_unknown_layer(position)) return;
  if (is_unknown_value) {
    const std::string value = quoted_part(message, 0);
    add(line_of(value, position.line), unknown_value_text(quoted_part(message, 1), value));
  } else if (message.starts_with("Interpreting non ascii")) {
    add(position.line,
        "there is a character that is not ASCII, such as a curly quote or a no-break space. Type "
        "the line again.");
  } else {
    add(position.line, message + " Check the text there.");
  }
}

void ParseErrors::warn(TextPosition position, const std::string& message) {
  if (message.starts_with("Ignoring extension"))
    add(position.line, fmt::format("there is no field [{}].", quoted_part(message, 0)));
  if (broken_ || is_full() || message.find("has no field named") == std::string::npos) return;
  if (blame_unknown_layer(position) || !seen_.insert(message).second) return;
  const auto* pool = google::protobuf::DescriptorPool::generated_pool();
  const std::string field = quoted_part(message, 1);
  add(line_of(field, position.line),
      unknown_field_text(*pool->FindMessageTypeByName(quoted_part(message, 0)), field));
}

bool ParseErrors::blame_unknown_layer(TextPosition position) {
  if (!unknown_layers_) unknown_layers_ = find_unknown_layers(text_);
  const auto layer = std::ranges::lower_bound(*unknown_layers_, position, {}, &UnknownLayer::last);
  if (layer == unknown_layers_->end() || position <= layer->first) return false;
  if (!std::exchange(has_listed_types_, true)) add_unknown_types(*unknown_layers_);
  return true;
}

void ParseErrors::add_unknown_types(const std::vector<UnknownLayer>& layers) {
  std::set<std::string> types;
  for (const UnknownLayer& layer : layers) {
    if (is_full() || !types.insert(layer.type).second) continue;
    add(layer.first.line, fmt::format("layer \"{}\" ({}): {}", layer.name, layer.type,
                                      layer.is_v1 ? unknown_v1_type_text(layer.type)
                                                  : unknown_type_text(layer.type)));
  }
}

void ParseErrors::add(int line, const std::string& message) {
  if (is_full()) return;
  lines_.push_back(line < 0 ? fmt::format("{}: {}", name_, message)
                            : fmt::format("{}:{}: {}", name_, line + 1, message));
}

bool ParseErrors::is_full() const { return lines_.size() == kMostComplaints; }

// Protobuf's parser reports the line of the token after a name, which may be a later line.
int ParseErrors::line_of(const std::string& word, int latest) const {
  std::size_t end = 0;
  for (int line = 0; line <= latest; ++line)
    end = std::min(text_.find('\n', end), text_.size()) + 1;
  const std::string_view before = text_.substr(0, text_.substr(0, end).rfind(word));
  return static_cast<int>(std::ranges::count(before, '\n'));
}

}  // namespace lockstep::inline formats
