// The sampler against the distribution that sorting gives.
#include <numeric>

#include "support/devices.h"
#include "support/expect.h"
#include "unit/device/kernel_examples.h"

namespace lockstep::test {
namespace {

const std::vector<float> kLogits{0.3F, 2, -0.7F, 1.1F, 1.6F, -1.5F, 0.9F, 0, 1.4F, -0.2F, 0.5F};
const std::vector<float> kText{1, 9, 1};

// Each row has the same logits, and another key or another position.
std::vector<double> sampled(const std::string& device, const std::vector<float>& logits,
                            const SamplingRow& settings, Index rows) {
  const Context context = make_context(device);
  ExampleArrays arrays(*context.device);
  std::vector<float> all;
  std::vector each(rows, settings);
  for (Index row = 0; row < rows; ++row) {
    all.insert(all.end(), logits.begin(), logits.end());
    each[row].key = RandomKey{1}.with(row / 2);
    each[row].length = static_cast<int>(std::ssize(kText) - row % 2);
  }
  const Index vocabulary = std::ssize(logits);
  float* const tokens = arrays.floats(rows);
  arrays.run({SampleTokens{{},
                           arrays.constant(all),
                           arrays.constant(each),
                           arrays.constant(kText),
                           arrays.constant(std::vector<float>(2 * rows * vocabulary)),
                           tokens,
                           vocabulary},
              {rows, vocabulary}});
  return arrays.read()[0].values;
}

std::vector<double> distribution_of(const SamplingRow& settings) {
  std::vector<double> weights;
  for (double logit : kLogits) {
    if (std::ranges::count(kText, static_cast<float>(weights.size())) > 0)
      logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
    weights.push_back(std::exp(logit / settings.temperature));
  }
  std::vector<int> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int token) { return weights[token]; });
  for (std::size_t i = settings.top_k; i > 0 && i < order.size(); ++i) weights[order[i]] = 0;
  const double nucleus = settings.top_p * std::reduce(weights.begin(), weights.end());
  for (double ahead = 0; const int token : order) {
    const bool is_kept = ahead < nucleus && weights[token] >= settings.min_p * weights[order[0]];
    ahead += weights[token];
    if (!is_kept) weights[token] = 0;
  }
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  return weights;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(sampling)

BOOST_DATA_TEST_CASE(tokens_pass_a_chi_squared_test, available_devices(), device) {
  // By degrees of freedom: what chance exceeds once in a thousand times.
  constexpr std::array kLimits{0., 10.8, 13.8, 16.3, 18.5, 20.5, 22.5, 24.3, 26.1, 27.9, 29.6};
  const Index draws = device == "gpu" ? 2000 : 40000;  // The simulator is slow.
  for (const SamplingRow& settings : std::vector<SamplingRow>{
           {.temperature = 1.5F},
           {.temperature = 0.7F, .top_k = 4},
           {.temperature = 1, .top_p = 0.6F},
           {.temperature = 1, .min_p = 0.3F},
           {.repetition_penalty = 3, .temperature = 2},
           {.repetition_penalty = 1.5F, .temperature = 1.2F, .top_k = 7, .top_p = 0.8F}}) {
    const std::vector<double> tokens = sampled(device, kLogits, settings, draws);
    double statistic = 0;
    int kept = 0;
    for (int token = 0; const double chance : distribution_of(settings)) {
      const auto seen = static_cast<double>(std::ranges::count(tokens, token++));
      const double expected = chance * static_cast<double>(draws);
      BOOST_TEST((chance > 0 || seen == 0));
      if (chance > 0) statistic += (seen - expected) * (seen - expected) / expected, ++kept;
    }
    BOOST_TEST(statistic < kLimits.at(kept - 1));
  }
}

BOOST_DATA_TEST_CASE(extreme_settings_take_the_likeliest_of_many, available_devices(), device) {
  std::vector<float> logits(2051);
  for (std::size_t i = 0; i < logits.size(); ++i)
    logits[i] = static_cast<float>(i * 37 % 101) - 300;
  logits[2049] = -199.5F;
  for (const SamplingRow& settings : std::vector<SamplingRow>{{},
                                                              {.temperature = 1e-30F},
                                                              {.temperature = 1e9F, .top_k = 1},
                                                              {.temperature = 9, .top_p = 0},
                                                              {.temperature = 9, .min_p = 1}})
    BOOST_TEST(sampled(device, logits, settings, 2) == std::vector(2, 2049.0));
  logits[1500] = logits[2049];
  BOOST_TEST(sampled(device, logits, {}, 1)[0] == 1500);
  for (const float fault : {NAN, INFINITY}) {
    logits[7] = fault;
    BOOST_TEST(sampled(device, logits, {.temperature = 1, .top_p = 0.5F}, 1)[0] == kNoToken);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
