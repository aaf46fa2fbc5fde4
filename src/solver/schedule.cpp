#include "solver/schedule.h"

#include <cmath>

#include "core/error.h"

namespace lockstep {
namespace {

using Fields = proto::SolverParameter;

struct Policy {
  const char* name;
  double (*factor)(const Fields&, int iteration, int& step);
  bool divides_by_stepsize = false;
};

// A program may step past max_iter, where a curve would rise again or have no value.
double share_done(const Fields& f, int iteration) {
  return iteration < f.max_iter() ? 1.0 * iteration / f.max_iter() : 1;
}

// clang-format off
const std::array<Policy, 9> kPolicies{{
    {"cosine", [](const Fields& f, int i, int&) { return (1 + std::cos(M_PI * share_done(f, i))) / 2; }},
    {"fixed", [](const Fields&, int, int&) { return 1.0; }},
    {"step", [](const Fields& f, int i, int& step) {
       step = i / f.stepsize();
       return std::pow<double>(f.gamma(), step);
     }, true},
    {"multistep", [](const Fields& f, int i, int& step) {
       if (step < f.stepvalue_size() && i >= f.stepvalue(step)) ++step;
       return std::pow<double>(f.gamma(), step);
     }},
    {"exp", [](const Fields& f, int i, int&) { return std::pow<double>(f.gamma(), i); }},
    {"exp10", [](const Fields& f, int i, int&) { return std::pow(10, -1.0 * i / f.stepsize()); },
     true},
    {"inv", [](const Fields& f, int i, int&) { return std::pow(1 + 1.0 * i * f.gamma(), -f.power()); }},
    {"poly", [](const Fields& f, int i, int&) { return std::pow(1 - share_done(f, i), f.power()); }},
    {"sigmoid", [](const Fields& f, int i, int&) {
       return 1 / (1 + std::exp(-f.gamma() * (1.0 * i - f.stepsize())));
     }},
}};
// clang-format on

}  // namespace

Schedule::Schedule(const SolverConfig& config) : config_(config.fields()) {
  const std::string& name = config->lr_policy();
  const auto* policy = std::ranges::find(kPolicies, name, &Policy::name);
  std::vector<std::string> known;
  for (const Policy& other : kPolicies) known.emplace_back(other.name);
  config.require(config->has_lr_policy(), "lr_policy", "is missing. \"fixed\" keeps base_lr.");
  config.require(policy != kPolicies.end(), "lr_policy",
                 fmt::format("\"{}\" is unknown.{}", name, suggestion(name, known)));
  config.require(!policy->divides_by_stepsize || config->stepsize() > 0, "lr_policy",
                 fmt::format("\"{}\" needs a stepsize above 0.", name));
  config.require(config->base_lr() >= 0, "base_lr", "must not be negative.");
  factor_ = policy->factor;
}

float Schedule::rate(int iteration) {
  double rate = std::max<double>(config_.base_lr() * factor_(config_, iteration, current_step),
                                 config_.min_lr());
  if (iteration < config_.rampup_interval()) {
    const double done = 1.0 * iteration / config_.rampup_interval();
    rate = config_.rampup_lr() + (config_.base_lr() - config_.rampup_lr()) * done * done;
  }
  if (iteration < config_.warmup_iter()) rate *= (iteration + 1.0) / config_.warmup_iter();
  return static_cast<float>(rate);
}

}  // namespace lockstep
