// A generator against a session that reads the whole text anew for each token.
#include <random>
#include <set>

#include "io/file.h"
#include "support/decoder_project.h"
#include "support/devices.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

const std::vector<std::string> kFamilies{"llama", "gpt"};

// Each token must be the likeliest after the text before it, or within `tie` of that.
void expect_greedy(std::vector<Token> text, const std::vector<Token>& answer, float tie) {
  Session session(Model("net.prototxt", "net.safetensors"));
  for (const Token token : answer) {
    const Tensor logits =
        session.run_typed({{"ids", {text.data(), {1, std::ssize(text)}}}}).at("logits");
    const auto last = std::span(logits.values).last(DecoderProject::kVocabulary);
    BOOST_TEST(last[token] >= std::ranges::max(last) - tie);
    text.push_back(token);
  }
}

Generator cpu_generator(const GeneratorOptions& options = {}) {
  return {"net.prototxt", {"net.safetensors"}, options};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(generation)

BOOST_DATA_TEST_CASE(the_cache_gives_what_the_whole_text_does,
                     boost::unit_test::data::make(available_devices()) * kFamilies, device,
                     family) {
  const DecoderProject project(family);
  const Context context = make_context(device);
  std::vector<Request> requests{{.prompt = {4}, .max_new_tokens = 12}, {.max_new_tokens = 4}};
  // On the CPU, this prompt takes two steps.
  for (int i = 0; i < (context.gpu ? 40 : 290); ++i) requests[1].prompt.push_back(i * i % 37);
  for (const auto& [precision, tie] :
       {std::pair{Precision::Fp32, 1e-4F}, {Precision::Bf16, 0.3F}}) {
    GenerationEngine engine = DecoderProject::engine(context, {.precision = precision});
    const auto answers = answer_all(engine, requests);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      BOOST_TEST(std::ssize(answers[i]) == requests[i].max_new_tokens);
      expect_greedy(requests[i].prompt, answers[i], tie);
    }
  }
}

BOOST_DATA_TEST_CASE(an_answer_is_the_same_alone_and_in_any_batch, available_devices(), device) {
  const DecoderProject project("llama");
  const Context context = make_context(device);
  const std::vector<Request> requests = mixed_requests(8);
  const auto answers = [&](Index batch_size, Index cache_tokens) {
    GenerationEngine engine = DecoderProject::engine(
        context,
        {.precision = Precision::Fp32, .batch_size = batch_size, .cache_tokens = cache_tokens});
    return answer_all(engine, requests);
  };
  const auto alone = answers(1, 32);
  BOOST_TEST(std::set(alone.begin(), alone.end()).size() == requests.size());
  BOOST_TEST((answers(8, 256) == alone));
  BOOST_TEST((answers(8, 64) == alone));  // Requests wait for rows, and take over used ones.
}

BOOST_AUTO_TEST_CASE(an_answer_ends_at_an_end_token_a_limit_or_a_cancellation) {
  const DecoderProject project("gpt");
  Generator generator = cpu_generator();
  const Request usual{.prompt = {1, 2}, .max_new_tokens = 9, .sampling = {.temperature = 5}};
  const Answer whole = generator.generate(usual);
  BOOST_TEST((whole.finish_reason == FinishReason::Length && whole.tokens.size() == 9));

  Request ended = usual;
  ended.end_tokens = {whole.tokens[5]};
  const Answer stopped = generator.generate(ended);
  BOOST_TEST((stopped.finish_reason == FinishReason::Stop));
  BOOST_TEST(stopped.tokens ==
             std::vector(whole.tokens.begin(), std::ranges::find(whole.tokens, whole.tokens[5])));

  int seen = 0;
  const Answer cut = generator.generate(usual, [&](Token /*token*/) { return ++seen < 3; });
  BOOST_TEST((cut.finish_reason == FinishReason::Cancelled && generator.is_idle()));
  BOOST_TEST(cut.tokens == std::vector(whole.tokens.begin(), whole.tokens.begin() + 3));

  Request other = usual;
  other.index = 1;
  BOOST_TEST(generator.generate(other).tokens != whole.tokens);
}

BOOST_DATA_TEST_CASE(a_text_keeps_within_the_positions_of_its_net, kFamilies, family) {
  const DecoderProject project(family);
  for (const std::optional<Index> max_length : {std::optional<Index>(), {1000}}) {
    Generator generator = cpu_generator({.max_length = max_length});
    BOOST_TEST(generator.generate({.prompt = std::vector(317, 1)}).tokens.size() == 3U);
    expect_error([&] { generator.submit({.prompt = std::vector(320, 1)}); },
                 {"320 tokens", "at most 320"});
    BOOST_TEST(generator.is_idle());
  }
}

BOOST_AUTO_TEST_CASE(a_request_that_cannot_be_served_is_refused_at_once) {
  const DecoderProject project("gpt");
  Generator generator = cpu_generator({.cache_tokens = 64});
  const auto refuses = [&](const Request& request, const std::vector<std::string>& words) {
    expect_error([&] { generator.submit(request); }, words);
    BOOST_TEST(generator.is_idle());
  };
  refuses({}, {"the prompt is empty"});
  refuses({.prompt = {1, 37}}, {"token 37", "0 to 36"});
  refuses({.prompt = {1}, .max_new_tokens = 64}, {"65 tokens", "the cache holds 64"});
  refuses({.prompt = {1}, .max_new_tokens = 0}, {"max_new_tokens"});
  refuses({.prompt = {1}, .sampling = {.temperature = NAN}}, {"temperature"});
  refuses({.prompt = {1}, .sampling = {.top_p = 1.5F}}, {"top_p is 1.5"});
  BOOST_TEST(generator.generate({.prompt = {1}, .max_new_tokens = 63}).tokens.size() == 63U);
}

BOOST_AUTO_TEST_CASE(a_net_that_is_no_causal_language_model_is_refused) {
  const DecoderProject project("gpt");
  const std::string net = read_text("net.prototxt");
  const auto refuses = [&](const std::string& from, const std::string& to, const char* words) {
    write_file("net.prototxt", std::string(net).replace(net.find(from), from.size(), to));
    expect_error([] { cpu_generator(); }, {words});
  };
  refuses("causal: true", "", "must be causal");
  refuses("'GELU'", "'Softmax'", "combines the tokens of a row");
  refuses("'GELU'", "'Dropout' phase: TRAIN", "random numbers");
  refuses("['out', 'x']", "['norm', 'x']", "one output");
  const auto refuses_ending = [&](const std::string& layers, const char* words) {
    write_file("net.prototxt", net + layers);
    expect_error([] { cpu_generator(); }, {words});
  };
  refuses_ending("layer { type: 'Softmax' bottom: 'logits' top: 'p' softmax_param { axis: 2 } }",
                 "must end in its logits");
  refuses_ending(
      "layer { type: 'Flatten' bottom: 'logits' top: 'rows' "
      "flatten_param { axis: 0 end_axis: 1 } }",
      "reshapes the logits");
}

BOOST_AUTO_TEST_CASE(an_adapter_that_the_net_has_no_place_for_is_refused) {
  const DecoderProject project("llama");
  std::string net = read_text("net.prototxt");
  write_file("net.prototxt", net.erase(net.find("lora {"), sizeof "lora { rank: 4 alpha: 2 }" - 1));
  expect_error(
      [] {
        Generator("net.prototxt", {"net.safetensors", "net.safetensors"});
      },
      {"query0.lora_A.weight", "no layer"});
}

BOOST_AUTO_TEST_CASE(running_requests_never_share_a_row_of_the_cache) {
  const SchedulerLimits limits{.vocabulary = 1000,
                               .max_length = 90,
                               .cache_tokens = 160,
                               .batch_size = 5,
                               .step_tokens = 16};
  Scheduler scheduler(limits);
  std::mt19937 random(1);
  std::vector<float> owners(limits.cache_tokens);  // Each request has only its own id as tokens.
  int ended = 0;
  for (Token next = 0; next < 300 || scheduler.request_count() > 0;) {
    if (next < 300) {
      const std::vector prompt(1 + random() % 60, next++);
      scheduler.submit({.prompt = prompt, .max_new_tokens = 1 + Index(random() % 40)});
    }
    const DecodingBatch batch = scheduler.next_batch();
    BOOST_REQUIRE(batch.size() > 0 && batch.size() <= limits.step_tokens);
    for (Index i = 0; i < batch.size(); ++i) {
      const auto row = static_cast<Index>(batch.cache_rows[i]);
      const Index first = row - static_cast<Index>(batch.positions[i]);
      owners.at(row) = batch.tokens[i];
      if (first % kCacheBlock != 0 ||
          std::count(&owners[first], &owners[row], batch.tokens[i]) != row - first)
        BOOST_FAIL("the text of request " << batch.tokens[i] << " was overwritten");
    }
    for (const Update& update :
         scheduler.finish(batch, {batch.requests.begin(), batch.requests.end()}))
      ended += update.finish_reason ? 1 : 0;
  }
  BOOST_TEST(ended == 300);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
