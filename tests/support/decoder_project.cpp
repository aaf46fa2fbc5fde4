#include "support/decoder_project.h"

#include <fmt/ranges.h>

#include "compiler/deploy_net.h"
#include "compiler/net_info.h"
#include "formats/safetensors.h"
#include "io/file.h"
#include "layers/filler.h"

namespace lockstep::test {
namespace {

std::string layer(const std::string& top, const char* type, const std::vector<std::string>& bottoms,
                  const std::string& fields = "") {
  return fmt::format("layer {{ name: '{0}' top: '{0}' type: '{1}' bottom: ['{2}'] {3} }}\n", top,
                     type, fmt::join(bottoms, "', '"), fields);
}

std::string linear(const std::string& top, const std::string& bottom, int outputs,
                   const std::string& settings = "") {
  return layer(
      top, "InnerProduct", {bottom},
      fmt::format("inner_product_param {{ axis: -1 num_output: {} {} }}", outputs, settings));
}

constexpr const char* kEmbedding = R"(
layer { type: 'Input' top: 'ids' input_param { shape { dim: [1, 5] } } }
layer { name: 'x0' type: 'Embed' bottom: 'ids' top: 'x0' param { name: 'table' }
  embed_param { input_dim: 37 num_output: 12 bias_term: false } }
)";

std::string llama() {
  std::string net = kEmbedding + layer("turns", "RotaryTable", {"ids"},
                                       "rotary_param { frequency: [1, 0.05] num_positions: 320 }");
  for (int block = 0; block < 2; ++block) {
    const auto own = [&](const char* name) { return name + std::to_string(block); };
    net += layer(own("norm"), "RMSNorm", {own("x")}) +
           linear(own("query"), own("norm"), 24, "lora { rank: 4 alpha: 2 }") +
           linear(own("key"), own("norm"), 12) + linear(own("value"), own("norm"), 12) +
           layer(own("head_norm"), "RMSNorm", {own("query")}, "rms_norm_param { head_size: 4 }") +
           layer(own("q"), "Rotate", {own("head_norm"), "turns"}) +
           layer(own("k"), "Rotate", {own("key"), "turns"}) +
           layer(own("mixed"), "Attention", {own("q"), own("k"), own("value")},
                 fmt::format("attention_param {{ num_heads: 6 num_key_value_heads: 3 causal: true "
                             "window: {} }}",
                             5 * block)) +
           linear(own("out"), own("mixed"), 12, "lora { rank: 4 alpha: 2 }") +
           layer(own("y"), "Eltwise", {own("out"), own("x")}) +
           layer(own("mlp_norm"), "RMSNorm", {own("y")}) +
           linear(own("gate"), own("mlp_norm"), 20) +
           layer(own("gate_on"), "Swish", {own("gate")}) + linear(own("up"), own("mlp_norm"), 20) +
           layer(own("gated"), "Eltwise", {own("gate_on"), own("up")},
                 "eltwise_param { operation: PROD }") +
           linear(own("down"), own("gated"), 12) +
           layer(fmt::format("x{}", block + 1), "Eltwise", {own("down"), own("y")});
  }
  return net + layer("last", "SelectToken", {"x2"}, "select_token_param { index: -1 }") +
         layer("last_norm", "RMSNorm", {"last"}) +
         layer("logits", "InnerProduct", {"last_norm"},
               "param { name: 'table' } inner_product_param { num_output: 37 bias_term: false }");
}

std::string gpt() {
  return kEmbedding +
         layer("x", "PositionEmbed", {"x0"}, "position_embed_param { num_positions: 320 }") +
         layer("norm", "LayerNorm", {"x"}) + linear("qkv", "norm", 36, "transpose: true") +
         layer("mixed", "Attention", {"qkv"}, "attention_param { num_heads: 3 causal: true }") +
         linear("out", "mixed", 12, "transpose: true") + layer("y", "Eltwise", {"out", "x"}) +
         layer("mlp_norm", "LayerNorm", {"y"}) + linear("up", "mlp_norm", 48, "transpose: true") +
         layer("on", "GELU", {"up"}) + linear("down", "on", 12, "transpose: true") +
         layer("z", "Eltwise", {"down", "y"}) + layer("last_norm", "LayerNorm", {"z"}) +
         linear("logits", "last_norm", 37);
}

}  // namespace

DecoderProject::DecoderProject(const std::string& net) {
  write_file("net.prototxt", net == "llama" ? llama() : net == "gpt" ? gpt() : net);
  const NetInfo info = infer_shapes(read_test_net("net.prototxt"));
  proto::FillerParameter noise;
  noise.set_type("gaussian");
  noise.set_std(0.6F);
  SafetensorsContents file;
  for (const auto& [key, index] : info.parameters.layers()) {
    for (int blob = 0; const ParameterUse& use : info.parameters.of_layer(index)) {
      const std::string name = tensor_names(key, info.description.layers[index].config, blob++)[0];
      const Tensor tensor = fill(noise, use.shape, RandomKey().with(name));
      file.tensors[name] = {use.shape, [tensor](const ValueSink& sink) { sink(0, tensor.values); }};
    }
  }
  file.write("net.safetensors");
}

std::vector<Request> mixed_requests(int count) {
  std::vector<Request> requests;
  for (int index = 0; index < count; ++index) {
    Request& request =
        requests.emplace_back(Request{.max_new_tokens = 9 - index % 4, .index = index});
    for (int i = 0; i <= 5 * index % 12; ++i)
      request.prompt.push_back((11 * index + i * i) % DecoderProject::kVocabulary);
    if (index % 2 == 1) request.sampling = {1.3F, 1.5F, 20, 0.9F, 0.02F, 7};
    if (index % 3 == 1) request.end_tokens = {3, 14, 15, 9};
  }
  return requests;
}

std::vector<std::vector<Token>> answer_all(GenerationEngine& engine,
                                           const std::vector<Request>& requests) {
  std::vector<std::vector<Token>> answers(requests.size());
  std::map<RequestId, std::size_t> places;
  for (std::size_t next = 0; next < requests.size() || !engine.is_idle(); ++next) {
    if (next < requests.size()) places[engine.submit(requests[next])] = next;
    for (const Update& update : engine.step()) {
      if (update.token) answers[places.at(update.request)].push_back(*update.token);
    }
  }
  return answers;
}

}  // namespace lockstep::test
