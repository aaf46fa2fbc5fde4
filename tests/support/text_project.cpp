#include "support/text_project.h"

#include <numeric>

#include "formats/npy.h"
#include "io/file.h"

namespace lockstep::test {
namespace {

constexpr const char* kTextSolver = R"(net: "net.prototxt" type: "AdamW" base_lr: 0.01
momentum: 0.9 lr_policy: "fixed" max_iter: 6 random_seed: 1 precision: FP32 max_grad_norm: 0.5
test_interval: 3 snapshot_after_train: false
)";

constexpr const char* kTextNet = R"(
layer { name: "train" type: "TokenData" top: ["ids", "labels"] include { phase: TRAIN }
  token_data_param { source: "train" batch_size: 5 shuffle: true pass_tokens: 48 } }
layer { name: "test" type: "TokenData" top: ["ids", "labels"] include { phase: TEST }
  token_data_param { source: "test" batch_size: 4 } }
layer { name: "rotations" type: "RotaryTable" bottom: "ids" top: "rotations"
  rotary_param { frequency: [1, 0.3, 0.1, 0.03] } }
layer { name: "embed" type: "Embed" bottom: "ids" top: "x" param { name: "table" }
  embed_param { input_dim: 24 num_output: 16 bias_term: false
                weight_filler { type: "gaussian" std: 0.3 } } }
layer { name: "norm" type: "RMSNorm" bottom: "x" top: "normed" }
layer { name: "query" type: "InnerProduct" bottom: "normed" top: "query"
  inner_product_param { axis: 2 num_output: 16 weight_filler { type: "xavier" } } }
layer { name: "key" type: "InnerProduct" bottom: "normed" top: "key"
  inner_product_param { axis: 2 num_output: 8 bias_term: false weight_filler { type: "xavier" } } }
layer { type: "Rotate" bottom: ["query", "rotations"] top: "query" }
layer { type: "Rotate" bottom: ["key", "rotations"] top: "turned" }
layer { name: "attention" type: "Attention" bottom: ["query", "turned", "key"] top: "mixed"
  attention_param { num_heads: 2 num_key_value_heads: 1 causal: true window: 9 } }
layer { name: "drop" type: "Dropout" bottom: "mixed" top: "mixed" }
layer { name: "sum" type: "Eltwise" bottom: ["mixed", "x"] top: "y" }
layer { name: "head" type: "InnerProduct" bottom: "y" top: "logits" param { name: "table" }
  inner_product_param { axis: 2 num_output: 24 bias_term: false } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: ["logits", "labels"] top: "loss"
  softmax_param { axis: -1 } loss_param { ignore_label: -1 } }
)";

void write_integers(const std::string& path, const std::vector<int>& values, const Shape& row) {
  write_file(path, npy_header("<i4", std::ssize(values) / row.count(), row)
                       .append(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
}

}  // namespace

void TextProject::write_tokens(const std::string& folder, const std::vector<int>& lengths) {
  std::vector<int> pairs;
  for (int example = 0; const int length : lengths) {
    const auto token = [&](int position) {
      return (7 * example + position * position) % kVocabulary;
    };
    for (int i = 0; i < length; ++i)
      pairs.insert(pairs.end(), {token(i), i < length / 3 ? -1 : token(i + 1)});
    ++example;
  }
  fs::create_directory(folder);
  write_integers(folder + "/tokens.npy", pairs, {2});
  write_integers(folder + "/lengths.npy", lengths, {});
}

TextProject::TextProject() : Project(kTextSolver, kTextNet) {
  write_tokens("train", {20, 3, 17, 1, 9, 12, 20, 5, 2, 14, 8, 19, 6});
  write_tokens("test", {4, 18, 11, 7, 16});
}

}  // namespace lockstep::test
