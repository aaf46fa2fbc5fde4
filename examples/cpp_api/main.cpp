// Trains a net that has a layer of this program's own, and then serves it from several threads.
#include <lockstep/layer.h>
#include <lockstep/model.h>
#include <lockstep/trainer.h>

#include <cstdio>
#include <future>
#include <string>
#include <vector>

using namespace lockstep;

// x * sigmoid(slope * x), with a slope to learn for each feature. The gradient follows from the
// ops.
Values learned_swish(LayerContext& layer) {
  const Value x = layer.bottom(0);
  const std::string filler = "value: " + layer.setting("first_slope").value_or("1");
  return {x * sigmoid(layer.parameter({x.shape()[1]}, filler) * x)};
}

void train(Trainer& trainer) {
  while (trainer.iteration() < 300) {
    trainer.step(100);
    if (trainer.rank() == 0)
      std::printf("iteration %d: loss %.6f\n", trainer.iteration(), trainer.loss());
  }
}

void serve(const std::string& weights) {
  const Model model("net.prototxt", weights, {.device = on_cpu(1)});
  const auto height_at = [&](float x) {
    Session session(model);  // One for each thread. They share the weights.
    return session.run({{"point", Tensor({1, 2}, {x, 0.5F})}}).at("height").values[0];
  };
  const std::vector<float> places{-0.5F, 0, 0.25F, 0.75F};
  std::vector<std::future<float>> heights;
  for (const float x : places) heights.push_back(std::async(std::launch::async, height_at, x));
  for (auto height = heights.begin(); const float x : places)
    std::printf("height at (%g, 0.5): %.4f\n", x, (height++)->get());
}

int main(int argc, char** argv) try {
  register_layer("LearnedSwish", learned_swish);
  Trainer trainer("solver.prototxt", {.settings = argc > 1 ? argv[1] : ""});
  train(trainer);
  const SnapshotFiles files = trainer.snapshot();
  if (trainer.rank() == 0) serve(files.weights);
} catch (const Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
