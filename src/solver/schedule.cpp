#include "solver/schedule.h"

#include <cmath>

#include "core/error.h"

namespace lockstep::inline solver {
namespace {

using SolverFields = proto::SolverParameter;

struct Policy {
  const char* name;
  double (*factor)(const SolverFields&, int iteration);
  bool divides_by_stepsize = false;
};

// A program may step past max_iter, where a curve would rise again or have no value.
double share_done(const SolverFields& f, int iteration) {
  return iteration < f.max_iter() ? 1.0 * iteration / f.max_iter() : 1;
}

// As in Caffe, they are passed in the order of the list, and at most one in an iteration.
int stepvalues_passed(const SolverFields& f, int iteration) {
  int passed = 0;
  for (Index at = -1; passed < f.stepvalue_size(); ++passed) {
    at = std::max<Index>(at + 1, f.stepvalue(passed));
    if (at > iteration) break;
  }
  return passed;
}

// clang-format off
const std::array<Policy, 9> kPolicies{{
    {"cosine", [](const SolverFields& f, int i) { return (1 + std::cos(M_PI * share_done(f, i))) / 2; }},
    {"fixed", [](const SolverFields&, int) { return 1.0; }},
    {"step", [](const SolverFields& f, int i) { return std::pow<double>(f.gamma(), i / f.stepsize()); },
     true},
    {"multistep", [](const SolverFields& f, int i) { return std::pow<double>(f.gamma(), stepvalues_passed(f, i)); }},
    {"exp", [](const SolverFields& f, int i) { return std::pow<double>(f.gamma(), i); }},
    {"exp10", [](const SolverFields& f, int i) { return std::pow(10, -1.0 * i / f.stepsize()); },
     true},
    {"inv", [](const SolverFields& f, int i) { return std::pow(1 + 1.0 * i * f.gamma(), -f.power()); }},
    {"poly", [](const SolverFields& f, int i) { return std::pow(1 - share_done(f, i), f.power()); }},
    {"sigmoid", [](const SolverFields& f, int i) {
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

int Schedule::steps_taken(int iteration) const {
  if (config_.lr_policy() == "step") return std::max(iteration, 0) / config_.stepsize();
  return config_.lr_policy() == "multistep" ? stepvalues_passed(config_, iteration) : 0;
}

float Schedule::rate(int iteration) const {
  double rate = std::max<double>(config_.base_lr() * factor_(config_, iteration), config_.min_lr());
  if (iteration < config_.rampup_interval()) {
    const double done = 1.0 * iteration / config_.rampup_interval();
    rate = config_.rampup_lr() + (config_.base_lr() - config_.rampup_lr()) * done * done;
  }
  if (iteration < config_.warmup_iter()) rate *= (iteration + 1.0) / config_.warmup_iter();
  return static_cast<float>(rate);
}

}  // namespace lockstep::inline solver
