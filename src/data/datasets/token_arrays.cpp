// TokenData: the tokens of all examples end to end in one array, and their lengths in another.
#include <numeric>

#include "core/error.h"
#include "core/exact_float.h"
#include "data/datasets/open_dataset.h"

namespace lockstep::inline data {
namespace {

std::vector<Index> read_lengths(const std::string& path) {
  const NpyReader file(path);
  if (file.shape().rank() != 1 || file.shape()[0] == 0)
    fail("{} is {}, but must have the length of each example.", path, file.shape());
  std::vector<Index> lengths;
  for (const float length : file.row_values(file.row_bytes(0, file.shape()[0]))) {
    if (!(length >= 1 && length <= kExactInFloat) || length != std::floor(length))
      fail("{}: example {} has {} tokens. Each needs at least one.", path, lengths.size(), length);
    lengths.push_back(static_cast<Index>(length));
  }
  return lengths;
}

class TokenArrays final : public Dataset {
 public:
  TokenArrays(const std::string& folder, Index pass_tokens)
      : folder_(folder),
        tokens_(folder + "/tokens.npy"),
        lengths_(read_lengths(folder + "/lengths.npy")),
        starts_(lengths_.size()) {
    std::exclusive_scan(lengths_.begin(), lengths_.end(), starts_.begin(), Index{0});
    if (const Shape all{starts_.back() + lengths_.back(), 2}; tokens_.shape() != all) {
      fail("{} is {}, but must be {}: an id and a label for each token that lengths.npy counts.",
           tokens_.path(), tokens_.shape(), all);
    }
    const auto longest = std::ranges::max_element(lengths_);
    row_size_ = pass_tokens > 0 ? pass_tokens : *longest;
    if (*longest > row_size_) {
      fail("{} has {} tokens, but pass_tokens is {}. Raise that, or cut the example.",
           place(longest - lengths_.begin()), *longest, row_size_);
    }
  }

  Index size() const override { return std::ssize(lengths_); }
  std::span<const Index> lengths() const override { return lengths_; }
  Fields fields() const override { return token_fields(row_size_); }
  std::string place(Index index) const override {
    return fmt::format("{}, example {}", folder_, index);
  }

  // Gives a row that has only this example.
  Sample read(const ReadRequest& request) const override {
    const Index length = lengths_[request.index];
    const std::vector<float> pairs =
        tokens_.row_values(tokens_.row_bytes(starts_[request.index], length));
    Sample row = padding_tokens(row_size_);
    for (Index i = 0; i < length; ++i) {
      row.elements(kTokenIds)[i] = pairs[2 * i];
      row.elements(kTokenLabels)[i] = pairs[2 * i + 1];
      row.elements(kTokenPositions)[i] = static_cast<float>(i);
    }
    return row;
  }

 private:
  std::string folder_;
  NpyReader tokens_;
  std::vector<Index> lengths_;
  std::vector<Index> starts_;
  Index row_size_;
};

}  // namespace

std::unique_ptr<Dataset> open_dataset(const proto::TokenDataParameter& config) {
  return std::make_unique<TokenArrays>(config.source(), config.pass_tokens());
}

}  // namespace lockstep::inline data
