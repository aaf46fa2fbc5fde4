// Tokenised texts as a data set: JSON lines such as {"input_ids": [101, 7592, 102], "id": "a"}.
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/exact_float.h"
#include "data/datasets/open_dataset.h"
#include "formats/json_numbers.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

constexpr const char* kIdsField = "input_ids";
constexpr const char* kErrorField = "error";

std::vector<float> token_ids(const nlohmann::ordered_json& ids) {
  if (!ids.is_array() || ids.empty() ||
      !std::ranges::all_of(ids, &nlohmann::ordered_json::is_number_unsigned))
    fail("its \"{}\" must be a list of at least one token's number.", kIdsField);
  std::vector<float> values;
  for (const auto& id : ids) {
    if (id.get<Index>() < 0) fail("{} is too large for a token's number.", id.dump());
    values.push_back(exact_float(id.get<Index>()));
  }
  return values;
}

// For a line that has no ids.
[[noreturn]] void refuse(nlohmann::ordered_json fields, Metadata& metadata) {
  if (!fields.is_object() || !fields[kErrorField].is_string())
    fail("the line is no JSON object with \"{}\". `lockstep embed` tokenises texts.", kIdsField);
  const std::string problem = fields[kErrorField];
  fields.erase(kErrorField);
  metadata.json = fields.dump();
  throw Error(problem);
}

class TokenDataset final : public EncodedDataset {
 public:
  TokenDataset(std::string path, std::string source)
      : EncodedDataset(std::nullopt), path_(std::move(path)), source_(std::move(source)) {
    Line line;
    bool is_blank = true;
    const auto end_line = [&] {
      if (!std::exchange(is_blank, true)) lines_.push_back(line);
      line = {line.number + 1, line.offset + line.bytes + 1};
    };
    read_pieces(path_, "file of tokenised texts", [&](std::string_view piece) {
      for (const char character : piece) {
        is_blank &= std::isspace(static_cast<unsigned char>(character)) != 0;
        character == '\n' ? end_line() : void(++line.bytes);
      }
    });
    end_line();
    if (lines_.empty()) fail("{} has no texts.", source_);
  }

  Index size() const override { return std::ssize(lines_); }
  ShapeVariation variation() const override { return ShapeVariation::Length; }

  std::string place(Index index) const override {
    return fmt::format("{}:{}", source_, lines_[index].number);
  }

  Sample read(const ReadRequest& request) const override {
    Metadata unused;
    return std::move(decode(request.index, load(request.index, unused)).front());
  }

  EncodedSample load(Index index, Metadata& metadata) const override {
    using Json = nlohmann::ordered_json;
    static constexpr int kDeepest = 64;  // Writing the metadata takes stack for each level.
    const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kDeepest) fail("the line has over {} levels of JSON.", kDeepest);
      return true;
    };
    const Line& line = lines_[index];
    const std::string text = quote_long_integers(read_file_part(path_, {line.offset, line.bytes}));
    Json fields = Json::parse(text, limit_depth, false);
    if (!fields.is_object() || !fields.contains(kIdsField)) refuse(std::move(fields), metadata);
    const std::vector<float> ids = token_ids(fields[kIdsField]);
    fields.erase(kIdsField);
    if (!fields.empty()) metadata.json = fields.dump();
    EncodedSample encoded{"tokens"};
    encoded.pieces.emplace_back(reinterpret_cast<const char*>(ids.data()),
                                std::span(ids).size_bytes());
    return encoded;
  }

  std::vector<Sample> decode(Index /*index*/, EncodedSample encoded) const override {
    const std::string& bytes = encoded.pieces[0];
    std::vector<Sample> views(1);
    std::ranges::copy(bytes, views[0].add<char>({{std::ssize(bytes) / Index{sizeof(float)}}}));
    return views;
  }

 private:
  struct Line {
    Index number = 1;
    Index offset = 0;
    Index bytes = 0;
  };

  std::string path_;
  std::string source_;
  std::vector<Line> lines_;  // Those that are not blank.
};

}  // namespace

std::unique_ptr<EncodedDataset> open_token_dataset(const std::string& path,
                                                   const std::string& source) {
  return std::make_unique<TokenDataset>(path, source);
}

}  // namespace lockstep::inline data
