#include "gpu_back_end/simulated_gpu.h"
#include "support/decoder_project.h"

namespace lockstep::cuda {

BOOST_FIXTURE_TEST_CASE(a_step_of_decoding_is_one_graph_launch, Simulator) {
  const test::DecoderProject project("llama");
  Generator generator("net.prototxt", {"net.safetensors"}, {.device = on_gpu(1), .batch_size = 4});
  const Request request{.prompt = {1}, .sampling = {.temperature = 1, .top_k = 5, .top_p = 0.9F}};
  for (int i = 0; i < 3; ++i) generator.submit(request);
  for (int i = 0; i < 3; ++i) generator.step();  // The third is captured.

  control.kernel_launches = control.graph_launches = 0;
  BOOST_TEST(generator.step().size() == 3U);
  const RequestId late = generator.submit(request);
  BOOST_TEST(generator.step().size() == 4U);
  generator.cancel(late);
  BOOST_TEST(generator.step().size() == 3U);
  BOOST_TEST(control.graph_launches == 3);
  BOOST_TEST(control.kernel_launches == 0);
}

}  // namespace lockstep::cuda
