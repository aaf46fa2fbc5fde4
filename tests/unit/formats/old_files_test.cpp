#include "formats/caffe/blob.h"
#include "formats/caffe/layer_changes.h"
#include "net/weights.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

std::string layers_of(const NetDescription& net) {
  std::string text;
  for (const LayerDescription& layer : net.layers) text += layer.config.ShortDebugString() + "\n";
  return text;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(old_files)

BOOST_DATA_TEST_CASE(a_v1_model_gives_the_output_of_caffe, available_devices(), device) {
  const WorkingDirectory in_case(data_folder() / "golden/files/v1");
  TestNet test(parse_net(read_text("net.prototxt"), proto::TEST), make_context(device));
  load_weights("weights.caffemodel", {&test.net});
  expect_close(test.forward({{"x", read_npy("in.x.npy")}})["prob"], read_npy("out.prob.npy"), 2e-5);
}

BOOST_AUTO_TEST_CASE(v1_lists_become_param_blocks) {
  BOOST_TEST(
      layers_of(parse_net(R"(layers { name: "a" type: INNER_PRODUCT blobs_lr: [1, 2] weight_decay: 0
      param: "w" blob_share_mode: PERMISSIVE loss_weight: 0.1 include { phase: TRAIN } })")) ==
      layers_of(parse_net(
          R"(layer { name: "a" type: "InnerProduct" loss_weight: 0.1 include { phase: TRAIN }
      param { name: "w" share_mode: PERMISSIVE lr_mult: 1 decay_mult: 0 } param { lr_mult: 2 } })")));
  expect_error([] { parse_net("layers {} layer {}"); }, {"mixes"});
}

BOOST_AUTO_TEST_CASE(either_all_inputs_have_a_shape_or_none) {
  expect_error([] { parse_net("input: ['x', 'y'] input_dim: [1, 3, 8, 8]"); }, {"four input_dim"});
}

BOOST_AUTO_TEST_CASE(v0_fields_find_their_blocks) {
  BOOST_TEST(layers_of(parse_net(R"(
    layers { layer { name: "d" type: "data" source: "s" batchsize: 2 cropsize: 3 mirror: true } top: "x" }
    layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "padded" }
    layers { layer { name: "c" type: "conv" kernelsize: 5 biasterm: false blobs_lr: 2
                     weight_filler { type: "xavier" } } bottom: "padded" top: "c" }
    layers { layer { name: "m" type: "pool" pool: AVE stride: 2 } bottom: "c" top: "m" })")) ==
             layers_of(parse_net(R"(
    layer { name: "d" type: "Data" top: "x" data_param { source: "s" batch_size: 2 }
            transform_param { crop_size: 3 mirror: true } }
    layer { name: "c" type: "Convolution" bottom: "x" top: "c" param { lr_mult: 2 } convolution_param {
            kernel_size: 5 pad: 2 bias_term: false weight_filler { type: "xavier" } } }
    layer { name: "m" type: "Pooling" bottom: "c" top: "m" pooling_param { pool: AVE stride: 2 } })")));
  expect_error([] { parse_net("\nlayers { layer { type: 'relu' kernelsize: 3 } }"); },
               {"net.prototxt:2", "kernelsize"});
}

BOOST_AUTO_TEST_CASE(raw_data_is_read_in_each_type) {
  const auto values = [](const std::string& text) {
    proto::BlobProto blob;
    parse_prototxt(text, "blob", blob);
    return from_proto(blob).tensor.values;
  };
  BOOST_TEST(
      values(R"(shape { dim: 3 } raw_data_type: FLOAT16 raw_data: "\x00\x3e\x00\xc0\x01\x00")") ==
      (std::vector<float>{1.5, -2, 0x1p-24F}));
  BOOST_TEST(values(R"(shape {} raw_data_type: FLOAT raw_data: "\0\0\xc0\x3f")") ==
             std::vector{1.5F});
  BOOST_TEST(values(R"(shape {} raw_data_type: DOUBLE raw_data: "\0\0\0\0\0\0\xf8\x3f")") ==
             std::vector{1.5F});
}

BOOST_AUTO_TEST_CASE(layer_changes_go_by_name_or_type_and_keep_the_rest) {
  const NetDescription net =
      parse_net(R"(layer { name: "a" type: "BN" bn_param { frozen: true eps: 1 } }
                                          layer { name: "b" type: "Data" top: ["x", "y"] })");
  const LayerChanges changes("BN: bn_param { frozen: false }; b : top: 'z;' ;");
  BOOST_TEST(layers_of(changes.applied_to(net)) ==
             layers_of(parse_net(R"(layer { name: "a" type: "BN" bn_param { frozen: false eps: 1 } }
                                    layer { name: "b" type: "Data" top: "z;" })")));
  expect_error([&] { LayerChanges("Date: top: 'x'").check_against({net}); }, {"\"Data\"?"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
