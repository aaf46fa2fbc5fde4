#include "solver/config.h"

#include <cmath>
#include <filesystem>

#include "compiler/rewrites.h"
#include "core/error.h"

namespace lockstep::inline solver {
namespace {

// Its fields would otherwise be reported as unknown, one by one.
bool describes_a_net(const std::string& path) {
  try {
    return !read_net(path).layers.empty();
  } catch (const Error&) {
    return false;
  }
}

Precision to_precision(proto::Precision field) {
  switch (field) {
    case proto::TF32: return Precision::Tf32;
    case proto::BF16: return Precision::Bf16;
    case proto::FP16: return Precision::Fp16;
    case proto::FP32: break;
  }
  return Precision::Fp32;
}

}  // namespace

SolverConfig::SolverConfig(const std::string& path, const std::string& changes,
                           const std::string& layer_changes)
    : layer_changes_(layer_changes) {
  try {
    in_file_ = read_prototxt(path, "solver file", fields_);
  } catch (const Error&) {
    if (!std::filesystem::is_regular_file(path) || !describes_a_net(path)) throw;
    fail("{0} describes a net, not a solver. Pass the file that says `net: \"{0}\"`.", path);
  }
  parse_prototxt(changes, "--set", changes_);
  in_changes_ = {"--set", nullptr, nullptr};
  if (changes_.has_type()) fields_.clear_solver_type();
  if (changes_.has_solver_type()) fields_.clear_type();
  overlay(fields_, changes_);
  // PyTorch's first beta. Caffe's own types keep Caffe's default of 0.
  if (fields_.type() == "AdamW" && !fields_.has_momentum()) fields_.set_momentum(0.9F);
  check();
  if (layer_changes_.empty()) return;
  std::vector<NetDescription> nets = listed_test_nets();
  nets.push_back(whole_training_net());
  layer_changes_.check_against(nets);
}

const FieldLocations& SolverConfig::locations_of(const std::string& field) const {
  const auto* known = changes_.GetDescriptor()->FindFieldByName(field);
  const auto& access = *changes_.GetReflection();
  const bool changed = known->is_repeated() ? access.FieldSize(changes_, known) > 0
                                            : access.HasField(changes_, known);
  return changed ? in_changes_ : in_file_;
}

std::string SolverConfig::place(const std::string& field, int index) const {
  return locations_of(field).of(field, index);
}

void SolverConfig::require(bool holds, const std::string& field, std::string_view message) const {
  if (!holds) fail("{}: {} {}", place(field), field, message);
}

void SolverConfig::check() const {
  const proto::SolverParameter& f = fields_;
  const int nets = f.has_net() + f.has_net_param() + f.has_train_net() + f.has_train_net_param();
  if (nets != 1) {
    fail("{}: give exactly one of net, net_param, train_net and train_net_param.", in_file_.file());
  }
  require(f.max_iter() >= 0, "max_iter", "must not be negative.");
  require(f.iter_size() >= 1, "iter_size", "must be at least 1.");
  require(f.average_loss() >= 1, "average_loss", "must be at least 1.");
  require(f.display() >= 0, "display", "must not be negative.");
  require(f.snapshot() >= 0, "snapshot", "must not be negative.");
  require(f.snapshot_keep() >= 0, "snapshot_keep", "must not be negative.");
  require(f.snapshot_minutes() >= 0, "snapshot_minutes", "must not be negative.");
  require(f.collective_timeout() >= 1, "collective_timeout", "must be at least 1 second.");
  require(f.gradient_exchange() == proto::FP32 || f.gradient_exchange() == proto::BF16,
          "gradient_exchange", "must be FP32 or BF16.");
  require(f.test_interval() >= 0, "test_interval", "must not be negative.");
  require(f.test_iter().empty() || std::ranges::min(f.test_iter()) >= 1, "test_iter",
          "must be at least 1. Leave it out to test on each sample once.");
  for (int i = 0; i < f.param_group_size(); ++i) {
    const proto::ParamGroup& group = f.param_group(i);
    const auto is_sound = [](float factor) { return std::isfinite(factor) && factor >= 0; };
    if ((group.has_lr_mult() || group.has_decay_mult()) && is_sound(group.lr_mult()) &&
        is_sound(group.decay_mult()))
      continue;
    fail("{}: a param_group needs an lr_mult or a decay_mult of 0 or more.",
         place("param_group", i));
  }
}

NetDescription SolverConfig::net_in_file(const std::string& field, const std::string& path,
                                         int index) const {
  if (std::filesystem::exists(path)) return read_net(path);
  return at(place(field, index), [&] { return read_net(path); });
}

NetDescription SolverConfig::net_inline(const std::string& field, const proto::NetParameter& net,
                                        int index) const {
  return describe_net(net, locations_of(field).inside(field, index));
}

NetDescription SolverConfig::shared_net() const {
  return fields_.has_net() ? net_in_file("net", fields_.net())
                           : net_inline("net_param", fields_.net_param());
}

NetDescription SolverConfig::whole_training_net() const {
  if (fields_.has_train_net()) return net_in_file("train_net", fields_.train_net());
  if (fields_.has_train_net_param())
    return net_inline("train_net_param", fields_.train_net_param());
  return shared_net();
}

std::vector<NetDescription> SolverConfig::listed_test_nets() const {
  std::vector<NetDescription> nets;
  for (int i = 0; const auto& net : fields_.test_net_param())
    nets.push_back(net_inline("test_net_param", net, i++));
  for (int i = 0; const auto& path : fields_.test_net())
    nets.push_back(net_in_file("test_net", path, i++));
  return nets;
}

NetDescription SolverConfig::in_state(NetDescription net, proto::Phase phase,
                                      const proto::NetState& state) const {
  // The net's own state may name a phase, and then has the last word but for the solver's state.
  const proto::Phase own = net.options.state().has_phase() ? net.options.state().phase() : phase;
  return select_layers(layer_changes_.applied_to(std::move(net)), own, state);
}

NetDescription SolverConfig::training_net(const proto::NetState& extra) const {
  proto::NetState state = fields_.train_state();
  state.MergeFrom(extra);
  return in_state(whole_training_net(), proto::TRAIN, state);
}

std::vector<TestPlan> SolverConfig::test_plans() const {
  const proto::SolverParameter& f = fields_;
  if (f.test_interval() == 0 && !f.test_after_train()) return {};
  std::vector<NetDescription> nets = listed_test_nets();
  const bool is_implied = nets.empty() && f.test_iter().empty();
  if (f.has_net() || f.has_net_param()) {
    const int wanted = is_implied ? std::max(1, f.test_state_size()) : f.test_iter_size();
    while (std::ssize(nets) < wanted) nets.push_back(shared_net());
  }
  require(f.test_iter().empty() || f.test_iter_size() == std::ssize(nets), "test_iter",
          "must be given once for each test net, or not at all.");
  require(f.test_state().empty() || f.test_state_size() == std::ssize(nets), "test_state",
          "must be given once for each test net, or not at all.");

  std::vector<TestPlan> plans;
  for (int i = 0; i < std::ssize(nets); ++i) {
    TestPlan plan{in_state(std::move(nets[i]), proto::TEST,
                           f.test_state().empty() ? proto::NetState() : f.test_state(i))};
    if (!f.test_iter().empty()) plan.iterations = f.test_iter(i);
    const auto brings_data = [](const LayerDescription& layer) {
      return layer.config.bottom().empty();
    };
    if (!is_implied || std::ranges::any_of(plan.net.layers, brings_data))
      plans.push_back(std::move(plan));
  }
  return plans;
}

NetSetup SolverConfig::net_setup(int ranks, proto::Phase phase, NetSetup setup) const {
  CompileOptions& compile = setup.compile;
  if (fields_.has_precision()) compile.precision = to_precision(fields_.precision());
  compile.deterministic = fields_.deterministic();
  compile.recompute |= fields_.recompute();
  compile.fuse &= fields_.fuse();
  compile.propagate_layouts &= fields_.propagate_layouts();
  compile.reuse_memory &= fields_.reuse_memory();
  if (fields_.gradient_exchange() == proto::BF16) compile.exchanged_type = DataType::BFloat16;

  setup.net.sync_batch_norm = fields_.sync_batch_norm();
  setup.net.iter_size = phase == proto::TRAIN ? fields_.iter_size() : 1;
  for (int i = 0; const proto::ParamGroup& group : fields_.param_group())
    setup.net.parameter_groups.push_back({group, place("param_group", i++), phase != proto::TRAIN});
  if (!fields_.has_global_batch_size()) return setup;
  require(
      fields_.global_batch_size() >= ranks, "global_batch_size",
      fmt::format("must be at least {}, a sample for each rank. Raise it, or start fewer ranks.",
                  ranks));
  if (phase == proto::TRAIN) setup.net.global_batch = fields_.global_batch_size();
  setup.net.splits_batch_size = true;
  return setup;
}

DeviceRequest SolverConfig::device_request() const {
  DeviceRequest request{.ids = {fields_.device_id().begin(), fields_.device_id().end()},
                        .origin = place("solver_mode") + ": solver_mode",
                        .timeout = fields_.collective_timeout()};
  if (fields_.has_solver_mode()) {
    const bool on_gpu = fields_.solver_mode() == proto::SolverParameter::GPU;
    request.mode = on_gpu ? DeviceRequest::Mode::Gpu : DeviceRequest::Mode::Cpu;
  }
  return request;
}

std::string SolverConfig::snapshot_prefix() const {
  const std::filesystem::path own = std::filesystem::path(in_file_.file()).replace_extension();
  const std::filesystem::path given = fields_.snapshot_prefix();
  if (given.empty()) return own;
  return !given.has_filename() || std::filesystem::is_directory(given) ? given / own.filename()
                                                                       : given;
}

}  // namespace lockstep::inline solver
