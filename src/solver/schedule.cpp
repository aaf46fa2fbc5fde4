#include "solver/schedule.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace lockstep::inline solver {

struct SchedulePolicy {
  bool reads(std::string_view field) const { return std::ranges::count(fields, field) > 0; }

  std::string_view name;
  std::array<std::string_view, 2> fields;  // Those that `factor` reads.
  double (*factor)(const proto::SolverParameter&, int iteration);
};

namespace {

using SolverFields = proto::SolverParameter;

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
const std::array<SchedulePolicy, 9> kPolicies{{
    {"cosine", {"max_iter"},
     [](const SolverFields& f, int i) { return (1 + std::cos(M_PI * share_done(f, i))) / 2; }},
    {"fixed", {},
     [](const SolverFields&, int) { return 1.0; }},
    {"step", {"gamma", "stepsize"},
     [](const SolverFields& f, int i) { return std::pow<double>(f.gamma(), i / f.stepsize()); }},
    {"multistep", {"gamma", "stepvalue"},
     [](const SolverFields& f, int i) { return std::pow<double>(f.gamma(), stepvalues_passed(f, i)); }},
    {"exp", {"gamma"},
     [](const SolverFields& f, int i) { return std::pow<double>(f.gamma(), i); }},
    {"exp10", {"stepsize"},
     [](const SolverFields& f, int i) { return std::pow(10, -1.0 * i / f.stepsize()); }},
    {"inv", {"gamma", "power"},
     [](const SolverFields& f, int i) { return std::pow(1 + 1.0 * i * f.gamma(), -f.power()); }},
    {"poly", {"max_iter", "power"},
     [](const SolverFields& f, int i) { return std::pow(1 - share_done(f, i), f.power()); }},
    {"sigmoid", {"gamma", "stepsize"},
     [](const SolverFields& f, int i) { return 1 / (1 + std::exp(-f.gamma() * (1.0 * i - f.stepsize()))); }},
}};
// clang-format on

bool divides_by_stepsize(const SolverFields& f) {
  return f.lr_policy() == "step" || f.lr_policy() == "exp10";
}

bool multiplies_by_gamma(const SolverFields& f) {
  return f.lr_policy() == "step" || f.lr_policy() == "exp" ||
         (f.lr_policy() == "multistep" && f.stepvalue_size() > 0);
}

// Finds the settings of a schedule that are allowed, but are unlikely to do what was meant.
class ScheduleReview {
 public:
  ScheduleReview(const SolverConfig& config, const SchedulePolicy& policy)
      : config_(config), fields_(config.fields()), policy_(policy) {
    review_needed_fields();
    review_unread_fields();
    if (fields_.max_iter() > 0) review_length();
  }

  const std::vector<std::string>& lines() const { return lines_; }

 private:
  void note_if(bool holds, const std::string& field, std::string_view message) {
    if (holds) lines_.push_back(fmt::format("{}: {}", config_.place(field), message));
  }

  void review_needed_fields() {
    const auto lacks = [&](bool holds, const char* field, const char* effect) {
      note_if(holds && policy_.reads(field), "lr_policy",
              fmt::format("lr_policy \"{}\" has no {}, so {}.", policy_.name, field, effect));
    };
    constexpr const char* kConstant = "the rate never changes";
    const bool is_sigmoid = policy_.name == "sigmoid";
    lacks(fields_.stepvalue().empty(), "stepvalue", kConstant);
    lacks(fields_.power() == 0, "power", kConstant);
    lacks(fields_.gamma() == 0 && !multiplies_by_gamma(fields_), "gamma",
          is_sigmoid ? "the rate stays at half of base_lr" : kConstant);
    lacks(!fields_.has_stepsize(), "stepsize", "the middle of its curve is at iteration 0");
    note_if(multiplies_by_gamma(fields_) && fields_.gamma() == 1, "gamma",
            "gamma is 1, so the rate never changes.");
    note_if(multiplies_by_gamma(fields_) && fields_.gamma() == 0, "gamma",
            "gamma is 0, so the rate drops to 0 when it first changes.");
    note_if(policy_.reads("stepvalue") && !std::ranges::is_sorted(fields_.stepvalue()), "stepvalue",
            "the stepvalues do not rise, and each waits for those before it. Sort them.");
    note_if(
        policy_.name != "fixed" && fields_.min_lr() > 0 && fields_.min_lr() >= fields_.base_lr(),
        "min_lr", "min_lr is not below base_lr, so the rate cannot fall.");
  }

  void review_unread_fields() {
    for (const auto& [field, is_given] : {std::pair{"gamma", fields_.has_gamma()},
                                          {"power", fields_.has_power()},
                                          {"stepsize", fields_.has_stepsize()},
                                          {"stepvalue", fields_.stepvalue_size() > 0}}) {
      std::vector<std::string_view> readers;
      for (const SchedulePolicy& other : kPolicies) {
        if (other.reads(field)) readers.push_back(other.name);
      }
      note_if(is_given && !policy_.reads(field), field,
              fmt::format(
                  "lr_policy \"{}\" ignores {}. Remove it, or choose a policy that reads it: {}.",
                  policy_.name, field, fmt::join(readers, ", ")));
    }
    note_if(fields_.has_rampup_lr() && fields_.rampup_interval() <= 0, "rampup_lr",
            "there is no rampup_interval, so rampup_lr has no effect.");
  }

  // The last iteration is max_iter - 1.
  void review_length() {
    const auto too_late = [&](bool holds, const char* field, int value, const char* effect) {
      note_if(holds, field,
              fmt::format("{} {} is not within the max_iter of {}, so {}.", field, value,
                          fields_.max_iter(), effect));
    };
    too_late(policy_.name == "step" && fields_.stepsize() >= fields_.max_iter(), "stepsize",
             fields_.stepsize(), "the rate never changes");
    if (const int passed = stepvalues_passed(fields_, fields_.max_iter() - 1);
        policy_.reads("stepvalue") && passed < fields_.stepvalue_size()) {
      too_late(fields_.stepvalue(passed) >= fields_.max_iter(), "stepvalue",
               fields_.stepvalue(passed),
               passed == 0 ? "the rate never changes" : "that step never comes");
    }
    too_late(fields_.warmup_iter() > fields_.max_iter(), "warmup_iter", fields_.warmup_iter(),
             "the run ends while the rate still rises");
    too_late(fields_.rampup_interval() > fields_.max_iter(), "rampup_interval",
             fields_.rampup_interval(), "the run ends while the rate still rises");

    constexpr double kNegligible = 1e-9;
    const int middle = fields_.max_iter() / 2;
    const double most =
        std::max(policy_.factor(fields_, middle), policy_.factor(fields_, fields_.max_iter() - 1));
    note_if(
        most < kNegligible && fields_.min_lr() <= 0 && fields_.gamma() != 0, "lr_policy",
        fmt::format("by iteration {} the rate has fallen to {:.1g} times base_lr, so the second "
                    "half of the run learns nothing. Let it fall more slowly.",
                    middle, most));
  }

  const SolverConfig& config_;
  const SolverFields& fields_;
  const SchedulePolicy& policy_;
  std::vector<std::string> lines_;
};

}  // namespace

Schedule::Schedule(const SolverConfig& config)
    : config_(config),
      policy_(std::ranges::find(kPolicies, config->lr_policy(), &SchedulePolicy::name)) {
  const std::string& name = config->lr_policy();
  std::vector<std::string> known;
  for (const SchedulePolicy& other : kPolicies) known.emplace_back(other.name);
  config.require(config->has_lr_policy(), "lr_policy", "is missing. \"fixed\" keeps base_lr.");
  config.require(policy_ != kPolicies.end(), "lr_policy",
                 fmt::format("\"{}\" is unknown.{}", name, suggestion(name, known)));
  config.require(!divides_by_stepsize(config.fields()) || config->stepsize() > 0, "lr_policy",
                 fmt::format("\"{}\" needs a stepsize above 0.", name));
  config.require(config->base_lr() >= 0, "base_lr", "must not be negative.");
}

void Schedule::require_gamma() const {
  if (!multiplies_by_gamma(config_.fields())) return;
  config_.require(config_->has_gamma(), "lr_policy",
                  fmt::format("\"{}\" needs a gamma, or the rate would drop to 0.", policy_->name));
  config_.require(
      config_->gamma() >= 0, "gamma",
      fmt::format("must not be negative, since \"{}\" multiplies the rate by it.", policy_->name));
}

void Schedule::require_max_iter() const {
  const bool has_ended = policy_->reads("max_iter") && policy_->factor(config_.fields(), 0) == 0;
  config_.require(
      !has_ended || config_->min_lr() > 0, "lr_policy",
      fmt::format("\"{}\" needs a max_iter above 0, or the rate would be 0 from the start.",
                  policy_->name));
}

std::vector<std::string> Schedule::likely_mistakes() const {
  return ScheduleReview(config_, *policy_).lines();
}

int Schedule::steps_taken(int iteration) const {
  if (config_->lr_policy() == "step") return std::max(iteration, 0) / config_->stepsize();
  return config_->lr_policy() == "multistep" ? stepvalues_passed(config_.fields(), iteration) : 0;
}

float Schedule::rate(int iteration) const {
  double rate = std::max<double>(config_->base_lr() * policy_->factor(config_.fields(), iteration),
                                 config_->min_lr());
  if (iteration < config_->rampup_interval()) {
    const double done = 1.0 * iteration / config_->rampup_interval();
    rate = config_->rampup_lr() + (config_->base_lr() - config_->rampup_lr()) * done * done;
  }
  if (iteration < config_->warmup_iter()) rate *= (iteration + 1.0) / config_->warmup_iter();
  return static_cast<float>(rate);
}

}  // namespace lockstep::inline solver
