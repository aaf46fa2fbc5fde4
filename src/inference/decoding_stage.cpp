#include "inference/decoding_stage.h"

#include <glog/logging.h>

#include "compiler/decoding_plan.h"
#include "compiler/deploy_net.h"
#include "core/error.h"
#include "device/narrow_weights.h"
#include "distributed/agreement.h"
#include "distributed/memory_share.h"

namespace lockstep::inline inference {
namespace {

// So many tokens keep a device's products busy, and more would only hold up the other requests.
constexpr Index kStepTokensOnCpu = 256;
constexpr Index kStepTokensOnGpu = 1024;
constexpr Index kLargestBatch = 4096;
constexpr Index kUsualTextTokens = 1024;
constexpr std::size_t kMostPrograms = 48;  // Two for each size of a step.

// 1, 2, 4, 8, 12, 16, 24, 32, 48 and so on.
Index padded_size(Index count) {
  const auto size = static_cast<std::size_t>(count);
  return count <= 8 ? static_cast<Index>(std::bit_ceil(size))
                    : round_up(count, static_cast<Index>(std::bit_floor(size)) / 2);
}

// The blobs that cross between stages, for a row of this many tokens.
Shapes for_tokens(Shapes blobs, Index tokens) {
  for (auto& [name, shape] : blobs) shape = shape.with(1, tokens);
  return blobs;
}

// The bytes that this rank can still take. It has `held` already. All ranks call this together.
Index free_bytes(const Context& context, Index held) {
  context.world.barrier();  // The other ranks of the GPU have their weights then.
  const Index spare = context.gpu ? context.device->free_bytes() / context.gpu_sharers
                                  : spare_host_memory(context.world, {}).bytes;
  return std::min(spare, context.memory_bytes - held);
}

Index wanted_cache_tokens(const GeneratorOptions& options, const SchedulerLimits& limits) {
  const bool has_limit = limits.max_length < kExactInFloat;
  const Index usual = std::max(limits.batch_size * std::min(kUsualTextTokens, limits.max_length),
                               has_limit ? limits.max_length : 0);
  return round_up(std::min(options.cache_tokens.value_or(usual), kExactInFloat), kCacheBlock);
}

// `cache_bytes` are those of one element of a key or value, for all tokens of the cache.
std::vector<double> bytes_of_layers(const DecodingPlan& plan, WeightReader& weights,
                                    Index cache_bytes) {
  std::vector<double> all;
  for (const DeployLayer& layer : plan.net.layers) {
    Index bytes = plan.cached_per_token[all.size()] * cache_bytes;
    for (const StoredTensor& blob : weights.open(layer.original))
      bytes += blob.shape.count() * size_of(blob.type);
    all.push_back(static_cast<double>(bytes));
  }
  return all;
}

void check(const GeneratorOptions& options) {
  if (options.batch_size < 1 || options.batch_size > kLargestBatch)
    fail("batch_size is {}, but must be from 1 to {}.", options.batch_size, kLargestBatch);
  if (options.max_length.value_or(2) < 2 || options.cache_tokens.value_or(2) < 2)
    fail("max_length and cache_tokens must be at least 2, for a prompt and a token.");
}

}  // namespace

DecodingStage::DecodingStage(const Context& context, const ParallelGroups& groups,
                             const std::string& net_file,
                             const std::vector<std::string>& weights_files,
                             const GeneratorOptions& options)
    : groups_(groups) {
  check(options);
  limits_ = {.batch_size = options.batch_size,
             .step_tokens = padded_size(
                 std::max(options.batch_size, context.gpu ? kStepTokensOnGpu : kStepTokensOnCpu)),
             .stages = groups.dims().pipeline};
  load(context, net_file, weights_files, options);
  const auto allocate = [&](const Shapes& blobs) {
    return net().executor().allocate_zeros(total_count(for_tokens(blobs, limits_.step_tokens)) *
                                           size_of(DataType::Float32));
  };
  if (!is_first()) incoming_.memory = allocate(model_->inputs);
  if (!is_last()) outgoing_.memory = allocate(model_->outputs);
  allocate_cache(context);
}

void DecodingStage::load(const Context& context, const std::string& net_file,
                         const std::vector<std::string>& weights_files,
                         const GeneratorOptions& options) {
  const DecodingPlan plan = plan_decoding(read_test_net(net_file), groups_.dims().tensor);
  limits_.vocabulary = plan.vocabulary;
  limits_.max_length = std::min(plan.max_length, options.max_length.value_or(plan.max_length));
  limits_.cache_tokens = wanted_cache_tokens(options, limits_);
  WeightReader weights(plan.net.original, weights_files);
  weights.require_use_of_later_files();
  const Precision precision =
      precision_for(options.precision, plan.net.original.description, *context.device);
  if (groups_.model().size() > 1) {  // The fingerprint reads from every tensor's file.
    require_agreement(
        groups_.model(),
        {{"the generator",
          fmt::format("{} layers\nmax_length {}\nbatch_size {}\ncache_tokens {}\nprecision {}",
                      plan.net.layers.size(), limits_.max_length, limits_.batch_size,
                      limits_.cache_tokens, static_cast<int>(precision))},
         {"the weights", fmt::format("the fingerprint {:08x}", weights.fingerprint())}});
  }

  const Index cache_bytes = limits_.cache_tokens * size_of(storage_of(precision));
  const std::vector<Stage> stages =
      choose_stages(plan.net, limits_.stages, {}, std::numeric_limits<Index>::max(),
                    {plan.inner_blobs, bytes_of_layers(plan, weights, cache_bytes)});
  const Stage& stage = stages[groups_.stage()];
  model_.emplace(plan.net, stage, weights, context.reopen(),
                 ModelSetup{.precision = options.precision,
                            .tensor_group = &groups_.tensor(),
                            .decoding = DecodingOptions{is_last() ? *plan.net.outputs.begin() : ""},
                            .keeps_stored_types = true});
  model_->cached_programs = kMostPrograms;
  replica_.emplace(*model_, context.reopen());
  if (groups_.model().size() == 1) return;
  const std::string own = fmt::format(
      "Rank {} has {}the layers \"{}\" to \"{}\", in {:.1f} MiB", context.world.rank(),
      groups_.dims().tensor > 1 ? "a slice of " : "",
      stage.layers.front().description.config.name(), stage.layers.back().description.config.name(),
      static_cast<double>(model_->parameters.weight_bytes()) / (1 << 20));
  for (const std::string& line : groups_.model().all_gather(own)) LOG(INFO) << line;
}

// The cache may take what the plan of the largest step leaves, less a tenth for the libraries.
void DecodingStage::allocate_cache(const Context& context) {
  const Index wanted = std::exchange(limits_.cache_tokens, kCacheBlock);
  const CompiledGraph plan = net().plan(key_for(limits_.step_tokens, limits_.batch_size));
  std::array workspaces = net().workspace_bytes(plan);
  if (context.gpu) {  // Products that read 16-bit weights as stored need more workspace.
    const ProgramKey smaller = key_for(kMostRowsOfNarrowProduct, limits_.batch_size);
    workspaces[0] = std::max(workspaces[0], net().workspace_bytes(net().plan(smaller))[0]);
  }
  const Index needed =
      plan.memory.scratch_bytes + plan.memory.persistent_bytes + workspaces[0] + workspaces[1];
  const Index room = free_bytes(context, model_->parameters.weight_bytes()) / 10 * 9 - needed;
  Index block_bytes = 1;
  for (const auto& [key, cache] : plan.forward->caches) block_bytes += info(cache).bytes();
  if (room < block_bytes) {
    fail(
        "the weights leave no room for a cache: a step needs {} MiB more than the device has. "
        "Raise tensor_parallel or pipeline_parallel, or lower batch_size.",
        divide_up(block_bytes - room, 1 << 20));
  }
  const Index blocks = std::min(wanted / kCacheBlock, room / block_bytes);
  limits_.cache_tokens = std::ranges::min(all_gather(context.world, blocks)) * kCacheBlock;
  LOG_IF(INFO, limits_.cache_tokens < wanted) << fmt::format(
      "There is room for a cache of {} tokens, of the {} wanted.", limits_.cache_tokens, wanted);
  for (const auto& [key, cache] : plan.forward->caches)
    net().states().cache(key, info(cache).bytes() / kCacheBlock * limits_.cache_tokens);
  // No program then has to grow them, which would throw the earlier ones away.
  net().executor().scratch(plan.memory.scratch_bytes);
  net().executor().reserve_workspaces(workspaces);
}

ProgramKey DecodingStage::key_for(Index tokens, Index requests) {
  const bool samples_many = is_last() && requests > 1;
  ProgramKey key{.step = {tokens,
                          samples_many ? std::min(tokens, padded_size(limits_.batch_size)) : 1,
                          limits_.cache_tokens}};
  for (const auto& [name, shape] : for_tokens(model_->inputs, tokens))
    key.inputs[name] = {.field = {shape}};
  for (const auto& [name, shape] : model_->outputs) {
    if (!is_last()) key.kept.insert(net().info().tops_named(name).back());
  }
  return key;
}

std::vector<Token> DecodingStage::run(DecodingBatch batch) {
  if (batch.size() == 0) return {};
  const Index tokens = padded_size(batch.size());
  const auto program = net().compile(key_for(tokens, std::ssize(batch.requests)));
  Stream& stream = net().executor().compute();
  const auto upload = [&]<class T>(std::vector<T>& values, T padding, Value to) {
    values.resize(info(to).bytes() / sizeof(T), padding);
    if (float* const address = program->address(to))
      stream.copy(address, values.data(), info(to).bytes());
  };
  const DecodingStep& step = *program->forward().step;
  upload(batch.tokens, 0.0F, step.row.tokens);
  upload(batch.positions, 0.0F, step.row.positions);
  upload(batch.cache_rows, -1.0F, step.row.cache_rows);
  upload(batch.last_tokens, 0.0F, step.row.last_tokens);
  upload(batch.sampling, SamplingRow(), step.row.sampling);

  PassInputs inputs{.outlive_pass = true};
  const float* given = is_first() ? batch.tokens.data() : elements<float>(incoming_.memory);
  for (const auto& [name, shape] : for_tokens(model_->inputs, tokens)) {
    inputs.tops[net().info().tops_named(name).front()] = TensorRef::viewing(shape, given);
    given += shape.count();
  }
  net().run(*program, inputs, {.is_alike_on_all_ranks = true});

  if (is_last()) {
    const std::vector<float> chosen =
        net().executor().download(program->address(step.chosen), std::ssize(batch.requests));
    std::vector<Token> result(chosen.size());
    std::ranges::transform(chosen, result.begin(), [](float x) { return static_cast<Token>(x); });
    return result;
  }
  std::byte* place = outgoing_.memory.get();
  for (const auto& [name, shape] : model_->outputs) {
    const TensorRef blob = program->top(net().info().tops_named(name).back());
    const Index bytes = blob.shape.count() * size_of(DataType::Float32);
    stream.copy(std::exchange(place, place + bytes), blob.values.get(), bytes);
  }
  transfer(Collective::Kind::Send, tokens);
  return {};
}

void DecodingStage::receive(const DecodingBatch& batch) {
  if (batch.size() > 0) transfer(Collective::Kind::Receive, padded_size(batch.size()));
}

// Each stage sends before it receives. That cannot deadlock, since the stages form a line.
void DecodingStage::transfer(Collective::Kind kind, Index tokens) {
  const bool sends = kind == Collective::Kind::Send;
  Link& link = sends ? outgoing_ : incoming_;
  std::unique_ptr<Routine>& routine = link.transfers[tokens];
  if (!routine) {
    routine = groups_.model().plan(
        {.kind = kind,
         .source = sends ? link.memory.get() : nullptr,
         .destination = sends ? nullptr : link.memory.get(),
         .count = total_count(for_tokens(sends ? model_->outputs : model_->inputs, tokens)),
         .peer = groups_.peer_in(groups_.stage() + (sends ? 1 : -1)),
         .name = sends ? "the handover to the next stage" : "the handover from the stage before"});
  }
  Stream& stream = net().executor().compute();
  routine->enqueue(stream, nullptr);
  stream.synchronize();
}

}  // namespace lockstep::inline inference
