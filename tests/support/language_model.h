// A small net whose head has enough classes to become a linear cross-entropy.
#pragma once

#include <fmt/format.h>

#include <string>

namespace lockstep::test {

// Ids repeat often. The labels are the last 8 classes, of which one is ignored.
struct LanguageModel {
  static constexpr int kClasses = 2051;

  std::string text() const {
    return fmt::format(R"(
      layer {{ name: "data" type: "DummyData" top: ["ids", "labels"] dummy_data_param {{
        shape {{ dim: [{samples}, {tokens}] }} shape {{ dim: [{samples}, {tokens}] }}
        data_filler {{ type: "uniform" max: 20 }}
        data_filler {{ type: "uniform" min: {first} max: {last}.99 }} }} }}
      layer {{ name: "embed" type: "Embed" bottom: "ids" top: "x" param {{ name: "table" }}
        embed_param {{ input_dim: {classes} num_output: 8 bias_term: false
                       weight_filler {{ type: "gaussian" }} }} }}
      layer {{ name: "mix" type: "InnerProduct" bottom: "x" top: "h"
        inner_product_param {{ axis: 2 num_output: 8 weight_filler {{ type: "xavier" }} }} }}
      layer {{ type: "TanH" bottom: "h" top: "h" }}
      layer {{ name: "head" type: "InnerProduct" bottom: "h" top: "logits" {head}
        inner_product_param {{ axis: 2 num_output: {classes} {product}
          weight_filler {{ type: "gaussian" }} bias_filler {{ type: "gaussian" }} }} }}
      {before_loss}
      layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: ["logits", "labels"] top: "loss"
        softmax_param {{ axis: -1 }} loss_param {{ ignore_label: {ignored} {loss_param} }}
        loss_weight: {loss_weight} }}
      {after_loss})",
                       fmt::arg("samples", samples), fmt::arg("tokens", tokens),
                       fmt::arg("classes", kClasses), fmt::arg("first", kClasses - 8),
                       fmt::arg("last", kClasses - 1), fmt::arg("ignored", kClasses - 3),
                       fmt::arg("head", head), fmt::arg("product", product),
                       fmt::arg("before_loss", before_loss), fmt::arg("loss_param", loss_param),
                       fmt::arg("loss_weight", loss_weight), fmt::arg("after_loss", after_loss));
  }

  std::string solver(const std::string& fields) const {
    return fmt::format(R"(net_param {{ {} }} base_lr: 0.1 momentum: 0.9 lr_policy: "fixed"
                          max_iter: 4 random_seed: 1 snapshot_after_train: false {})",
                       text(), fields);
  }

  int samples = 3;
  int tokens = 7;
  std::string head = "param { name: 'table' }";  // Fields of the head's layer.
  std::string product;                           // Fields of its inner_product_param.
  std::string before_loss;                       // Layers.
  std::string loss_param;
  double loss_weight = 1;
  std::string after_loss;  // Layers.
};

}  // namespace lockstep::test
