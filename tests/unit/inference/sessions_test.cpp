#include <future>

#include "support/expect.h"
#include "unit/inference/served_nets.h"

namespace lockstep::test {

BOOST_AUTO_TEST_SUITE(inference)

BOOST_DATA_TEST_CASE(a_session_gives_the_plain_nets_results_at_any_size, available_devices(),
                     device) {
  {
    TestModel net(served_convolutions());
    Session session(load_served({open_device(device)})[0]);
    for (const auto& [samples, side] : {std::pair{2, 12}, {1, 40}, {5, 3}, {0, 12}, {2, 12}}) {
      const Tensors images = served_images(samples, side);
      expect_same_blobs(session.run(images), net.expected(images), 1e-5);
    }
  }
  TestModel net(served_transformer());
  Session session(load_served({open_device(device)})[0]);
  for (const Index tokens : {1, 7, 20})
    expect_same_blobs(session.run(served_tokens(3, tokens)), net.expected(served_tokens(3, tokens)),
                      1e-5);
}

BOOST_AUTO_TEST_CASE(norms_are_folded_unless_their_input_is_needed) {
  TestModel net(served_convolutions());
  const auto served = [](const std::vector<std::string>& outputs) {
    const InferencePlan plan = plan_inference(read_test_net("net.prototxt"), outputs);
    std::string names;
    for (const DeployLayer& layer : plan.layers) names += layer.description.config.name() + ' ';
    return names;
  };
  BOOST_TEST(served({}) == "a a_relu b b_relu c d d_norm sum pool fc prob ");
  BOOST_TEST(served({"b", "c"}) == "a a_relu b b_norm b_relu c ");

  net.reference.kept = {"b", "c"};
  Tensors expected = net.expected(served_images(2, 9));
  expected.erase("prob");
  const Model model("net.prototxt", "net.caffemodel", {.outputs = {"b", "c"}});
  expect_same_blobs(Session(model).run(served_images(2, 9)), expected, 1e-5);
  BOOST_TEST(to_string(model.outputs().at("b")) == "2x100x5x5");
}

BOOST_AUTO_TEST_CASE(neither_threads_nor_other_samples_change_a_bit) {
  const TestModel net(served_convolutions());
  const auto run = [](int threads, Index samples) {
    Tensors images = served_images(6, 41);
    images["data"].shape = images["data"].shape.with(0, samples);
    images["data"].values.resize(images["data"].shape.count());
    std::vector<float> values = Session(Model("net.prototxt", "net.caffemodel", {on_cpu(threads)}))
                                    .run(images)["prob"]
                                    .values;
    values.resize(10);
    return values;
  };
  for (const auto& [threads, samples] : {std::pair{2, 1}, {3, 6}, {1, 6}})
    BOOST_TEST(run(threads, samples) == run(1, 1));
}

BOOST_DATA_TEST_CASE(sixteen_bits_halve_the_weights, available_devices(), device) {
  for (const bool has_images : {true, false}) {
    TestModel net(has_images ? served_convolutions() : served_transformer());
    const Tensors inputs = has_images ? served_images(2, 12) : served_tokens(2, 9);
    const Index wide_bytes = load_served({open_device(device)})[0].weight_bytes();
    for (const auto& [precision, tolerance] :
         {std::pair{Precision::Bf16, 8e-2}, {Precision::Fp16, 1e-2}}) {
      const Model model = load_served({open_device(device)}, {}, precision)[0];
      BOOST_TEST(model.weight_bytes() < wide_bytes * 55 / 100);
      expect_same_blobs(Session(model).run(inputs), net.expected(inputs), tolerance);
    }
  }
}

BOOST_DATA_TEST_CASE(outputs_may_stay_on_the_device_and_go_in_again, available_devices(), device) {
  TestModel net(served_convolutions());
  const std::vector<Model> halves = load_served({open_device(device), open_device(device)}, {"c"});
  Session first(halves[0]), second(halves[1]);
  const Tensors images = served_images(3, 10);
  const ArrayViews between =
      first.run_on_device({{"data", {images.at("data").values.data(), images.at("data").shape}}});
  expect_same_blobs(second.run_views(between), net.expected(images), 1e-5);
}

BOOST_DATA_TEST_CASE(integer_ids_give_what_floats_give, available_devices(), device) {
  TestModel net(served_transformer());
  const std::shared_ptr<Device> opened = open_device(device);
  Session session(load_served({opened})[0]);
  const Tensors floats = served_tokens(3, 7);
  const auto& [shape, values] = floats.at("ids");
  const std::vector<std::int32_t> integers(values.begin(), values.end());
  const std::vector<std::uint8_t> bytes(values.begin(), values.end());
  const Index size = shape.count() * size_of(DataType::Int32);
  const Buffer on_device = opened->allocate(size, Memory::Device);
  const std::unique_ptr<Stream> stream = opened->make_stream(Priority::Normal);
  stream->copy(on_device.get(), integers.data(), size);
  stream->synchronize();

  for (const TypedView& ids : {TypedView{integers.data(), shape},
                               {bytes.data(), shape},
                               {elements<std::int32_t>(on_device), shape},
                               {values.data(), shape}}) {
    const Tensors outputs = session.run_typed({{"ids", ids}});
    expect_same_blobs(outputs, net.expected(floats), 1e-5);
    expect_same_blobs(outputs, session.run(floats), 0);
  }
}

BOOST_DATA_TEST_CASE(an_integer_that_no_float_equals_is_refused, available_devices(), device) {
  const TestModel net(input("a", {2}) + input("b", {2}) + R"(
    layer { name: "sum" type: "Eltwise" bottom: ["a", "b"] top: "sum" })");
  Session session(load_served({open_device(device)})[0]);
  const std::vector<float> a{1, 0};
  const auto sum_with = [&](std::int32_t number) {
    const std::vector<std::int32_t> b{-3, number};
    return session.run_typed({{"a", {a.data(), {2}}}, {"b", {b.data(), {2}}}}).at("sum").values;
  };
  for (const std::int32_t number : {(1 << 24) + 1, -(1 << 24) - 1, INT32_MAX})
    expect_error([&] { sum_with(number); }, {"the input \"b\"", fmt::format("holds {},", number)});
  BOOST_TEST(sum_with((1 << 24) + 2) == std::vector<float>({-2, 16777218.0F}));
  BOOST_TEST(sum_with(INT32_MIN) == std::vector<float>({-2, -0x1p31F}));
}

BOOST_DATA_TEST_CASE(each_bad_integer_id_gets_its_own_error, available_devices(), device) {
  const TestModel net(served_transformer());
  Session session(load_served({open_device(device)})[0]);
  const auto run = [&](std::int32_t id) { session.run_typed({{"ids", {&id, {1, 1}}}}); };
  expect_error([&] { run(50); }, {"\"words\"", "50"});
  expect_error([&] { run((1 << 24) + 1); }, {"the input \"ids\"", "16777217"});
}

BOOST_DATA_TEST_CASE(a_session_made_on_one_thread_serves_a_pool, available_devices(), device) {
  const TestModel net(served_convolutions());
  Session session(load_served({open_device(device)})[0]);
  std::vector<std::future<Tensors>> results;
  for (int i = 0; i < 8; ++i)
    results.push_back(std::async(std::launch::async,
                                 [&, i] { return session.run(served_images(1 + i % 3, 9, i)); }));
  for (int i = 0; i < 8; ++i)
    expect_same_blobs(results[i].get(), session.run(served_images(1 + i % 3, 9, i)), 0);
}

BOOST_AUTO_TEST_CASE(four_sessions_at_once_share_one_copy_of_the_weights) {
  TestModel net(served_convolutions());
  WatchedCpu cpu;
  {
    const Model model = load_served({cpu.open()})[0];
    const int streams_of_model = cpu.streams;
    std::vector<Session> sessions;
    for (int i = 0; i < 4; ++i) sessions.emplace_back(model);
    BOOST_TEST(cpu.streams - streams_of_model >= 4);
    BOOST_TEST(cpu.allocated_bytes() < model.weight_bytes() * 11 / 10);

    std::vector<std::future<Tensors>> results;
    for (int i = 0; i < 4; ++i) {
      results.push_back(std::async(std::launch::async, [&, i] {
        for (int round = 0; round < 20; ++round) sessions[i].run(served_images(2, 17, round));
        return sessions[i].run(served_images(2, 17, i));
      }));
    }
    for (int i = 0; i < 4; ++i)
      expect_same_blobs(results[i].get(), net.expected(served_images(2, 17, i)), 1e-5);

    const Model alone("net.prototxt", "net.caffemodel");
    const Index unpacked = alone.weight_bytes();
    Session(alone).run(served_images(2, 17));
    BOOST_TEST(alone.weight_bytes() > unpacked);
    BOOST_TEST(model.weight_bytes() == alone.weight_bytes());
  }
  BOOST_TEST(cpu.allocated_bytes() == 0);
}

BOOST_AUTO_TEST_CASE(a_packed_inner_product_replaces_its_original) {
  TestModel net(served_transformer());
  const Model model("net.prototxt", "net.caffemodel");
  const Index loaded = model.weight_bytes();
  for (const Index tokens : {1, 20, 3})
    expect_same_blobs(Session(model).run(served_tokens(2, tokens)),
                      net.expected(served_tokens(2, tokens)), 1e-5);
  BOOST_TEST(model.weight_bytes() < loaded * 115 / 100);  // The shared table is there twice.
}

BOOST_AUTO_TEST_CASE(a_run_leaves_the_running_statistics_alone) {
  TestModel net(input("data", {2, 3, 4, 4}) + R"(
    layer { name: "fixed" type: "BatchNorm" bottom: "data" top: "fixed" param { name: "mean" } }
    layer { name: "moving" type: "BatchNorm" bottom: "data" top: "moving" param { name: "mean" }
            batch_norm_param { use_global_stats: false } })");
  Session session(Model("net.prototxt", "net.caffemodel"));
  const Tensors first = session.run(served_images(2, 4));
  expect_same_blobs(session.run(served_images(2, 4)), first, 0);
  expect_close(first.at("moving"), net.expected(served_images(2, 4)).at("moving"), 1e-5);
}

BOOST_DATA_TEST_CASE(a_recurrent_state_lasts_through_runs_of_other_lengths, available_devices(),
                     device) {
  TestModel net(input("x", {1, 1, 1}) + input("marks", {1, 1}) + R"(
    layer { name: "y" type: "LSTM" bottom: ["x", "marks"] top: "y" recurrent_param { num_output: 2 } })");
  const auto steps = [](Index count, Index streams = 1) {
    return Tensors{{"x", Tensor({count, streams, 1}, 1)}, {"marks", Tensor({count, streams}, 1)}};
  };
  Session session(load_served({open_device(device)})[0]);
  const std::vector<float> whole = net.expected(steps(5))["y"].values;
  std::vector<float> pieces;
  for (const Index count : {2, 1, 2})
    std::ranges::copy(session.run(steps(count))["y"].values, std::back_inserter(pieces));
  expect_close(pieces, whole, 1e-5);

  session.run(steps(1, 3));
  expect_close(session.run(steps(1))["y"].values, {whole.begin(), whole.begin() + 2}, 1e-5);
}

BOOST_AUTO_TEST_CASE(a_metric_that_outgrows_the_report_is_refused) {
  const Scratch scratch;
  write_file("net.prototxt", input("x", {1, 3}) + input("label", {1}) + R"(
    layer { name: "score" type: "Accuracy" bottom: ["x", "label"] top: ["all", "by_class"] })");
  Session session(Model("net.prototxt", ""));
  const auto run = [&](Index classes, float label) {
    session.run({{"x", Tensor({1, classes})}, {"label", Tensor({1}, label)}});
  };
  expect_error([&] { run(5000, 0); }, {"net.prototxt", "has grown"});
  expect_error([&] { run(2, 7); }, {"\"score\"", "label 7"});
}

// Where there is one GPU, both are on that.
BOOST_AUTO_TEST_CASE(one_thread_alternates_between_two_gpus,
                     *boost::unit_test::precondition(has_gpu)) {
  TestModel net(served_convolutions());
  const auto open_gpu = [](int place) -> std::shared_ptr<Device> {
    const GpuBackend& backend = load_gpu_backend();
    return backend.open(place % static_cast<int>(backend.inventory().size()));
  };
  std::array wholes{Session(load_served({open_gpu(0)})[0]), Session(load_served({open_gpu(1)})[0])};
  const std::vector<Model> halves = load_served({open_gpu(1), open_gpu(0)}, {"c"});
  Session first(halves[0]), second(halves[1]);
  for (int i = 0; i < 8; ++i) {  // The later runs replay graphs.
    const Tensors images = served_images(2, 8, i);
    expect_same_blobs(wholes[i % 2].run(images), net.expected(images), 1e-5);
    const Tensor& data = images.at("data");
    const ArrayViews between = first.run_on_device({{"data", {data.values.data(), data.shape}}});
    expect_same_blobs(second.run_views(between), net.expected(images), 1e-5);
  }
}

BOOST_AUTO_TEST_CASE(changing_sizes_take_bounded_memory) {
  const TestModel net(served_convolutions());
  WatchedCpu cpu;
  Session session(load_served({cpu.open()})[0]);
  const auto after_sizes = [&](Index most_samples) {
    for (Index samples = 1; samples <= most_samples; ++samples) {
      for (Index side = 5; side < 25; ++side) session.run(served_images(samples, side));
    }
    return cpu.allocated_bytes();
  };
  const Index first = after_sizes(2);
  BOOST_TEST(after_sizes(2) <= first * 11 / 10);
}

BOOST_AUTO_TEST_CASE(a_bad_input_is_explained_and_harms_nothing) {
  TestModel net(served_transformer());
  Session session(Model("net.prototxt", "net.caffemodel"));
  expect_error([&] { session.run({}); }, {"\"ids\" is missing"});
  expect_error([&] { session.run({{"id", Tensor({1, 2})}}); }, {"no input \"id\"", "ids"});
  expect_error([&] { session.run({{"ids", Tensor({2})}}); }, {"must have 2 axes"});
  expect_error(
      [&] {
        session.run({{"ids", Tensor({1, 2}, std::vector{1.0F})}});
      },
      {"1x2, but has 1 value"});
  expect_error([&] { session.run(served_tokens(1, 21)); }, {"\"places\"", "21 tokens"});
  expect_error([&] { session.run({{"ids", Tensor({1, 4}, 50)}}); }, {"\"words\"", "50"});
  expect_same_blobs(session.run(served_tokens(1, 4)), net.expected(served_tokens(1, 4)), 1e-5);
}

BOOST_AUTO_TEST_CASE(a_model_is_never_left_with_weights_that_were_not_read) {
  const TestModel net(served_convolutions());
  std::string renamed = served_convolutions();
  write_file("renamed.prototxt",
             renamed.replace(renamed.find("name: \"fc\""), 10, "name: \"fc2\""));
  expect_error([] { Model("renamed.prototxt", "net.caffemodel"); },
               {"\"fc2\"", "net.caffemodel has no weights for it"});
  expect_error([] { Model("net.prototxt", ""); }, {"\"a\"", "needs weights"});
  expect_error([] { Model("net.prototxt", "net.caffemodel", {.outputs = {"probs"}}); },
               {"no blob \"probs\"", "\"prob\"?"});
  write_file("training.prototxt", "layer { name: 'data' type: 'Data' top: 'data' }");
  expect_error([] { Model("training.prototxt", ""); }, {"training.prototxt:1", "Input layer"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
