// The rows of a .npy file as a data set.
#include "core/error.h"
#include "data/datasets/open_dataset.h"

namespace lockstep::inline data {
namespace {

class ArrayDataset final : public EncodedDataset {
 public:
  ArrayDataset(NpyReader array, Shape row, std::optional<Preprocessor> own)
      : EncodedDataset(std::move(own)), array_(std::move(array)), row_(std::move(row)) {}

  Index size() const override { return array_.shape()[0]; }

  std::string place(Index index) const override {
    return fmt::format("{}, row {}", array_.path(), index);
  }

  Sample read(const ReadRequest& request) const override {
    return sample_of(array_.row_bytes(request.index), request.key);
  }

  EncodedSample load(Index index, Metadata& /*metadata*/) const override {
    EncodedSample encoded{to_string(row_)};
    encoded.pieces.push_back(array_.row_bytes(index));
    return encoded;
  }

  std::vector<Sample> decode(Index /*index*/, EncodedSample encoded) const override {
    std::vector<Sample> views;
    views.push_back(sample_of(std::move(encoded.pieces[0]), {}));
    return views;
  }

  DecodeSettings settings() const override {
    DecodeSettings all = EncodedDataset::settings();
    all.erase("colors");
    all["dtype"] = array_.type();
    return all;
  }

 private:
  Sample sample_of(std::string bytes, RandomKey key) const {
    std::vector<float> values = array_.row_values(std::move(bytes));
    if (transform() == nullptr) {
      Sample sample;
      std::ranges::copy(values, sample.add({row_}));
      return sample;
    }
    // An array's channels keep their order, so this undoes the transform's swap of blue and red.
    const Index area = row_.count(1);
    const bool swaps = transform()->config().rgb() && row_[0] % 3 == 0;
    for (auto plane = values.begin(); swaps && plane != values.end(); plane += 3 * area)
      std::swap_ranges(plane, plane + area, plane + 2 * area);
    return preprocessor().apply(values.data(), row_, label_of(0), key);
  }

  NpyReader array_;
  Shape row_;
};

}  // namespace

std::unique_ptr<EncodedDataset> open_array_dataset(NpyReader array, Shape row,
                                                   std::optional<Preprocessor> preprocessor) {
  return std::make_unique<ArrayDataset>(std::move(array), std::move(row), std::move(preprocessor));
}

}  // namespace lockstep::inline data
