#include "lockstep/generator.h"

#include <cerrno>

#include "core/error.h"
#include "core/log.h"
#include "distributed/embedded_job.h"
#include "inference/generation_engine.h"

namespace lockstep {

// A generator has a job only if ranks share its model.
struct Generator::State {
  void join_job(const DeviceChoice& choice) {
    if (start_log(program_invocation_name) && !embedded->job().world().is_root()) log_only_errors();
    context.emplace(embedded->job(), DeviceRequest{.mode = choice.gpu ? DeviceRequest::Mode::Gpu
                                                                      : DeviceRequest::Mode::Cpu,
                                                   .origin = "the generator",
                                                   .binds_world = false,
                                                   .own_gpu = choice.gpu});
  }

  // Runs a call that all ranks make together.
  void call(const std::function<void()>& work) const { embedded ? embedded->run(work) : work(); }

  GenerationEngine& get() {
    if (!engine) fail("this Generator cannot be used after MPI has ended.");
    return *engine;
  }

  std::optional<EmbeddedJob> embedded;
  std::optional<Context> context;
  std::optional<GenerationEngine> engine;
};

Generator::Generator(const std::string& net_file, const std::vector<std::string>& weights_files,
                     const GeneratorOptions& options)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (options.tensor_parallel > 1 || options.pipeline_parallel > 1) {
    if (options.device.threads != 0)
      fail("ranks divide their host's cores. In place of threads, set OMP_NUM_THREADS.");
    state.embedded.emplace([&state] {
      state.engine.reset();
      state.context.reset();
    });
  }
  state.call([&] {
    if (state.embedded) {
      state.join_job(options.device);
    } else {
      state.context.emplace(options.device);
    }
    state.engine.emplace(*state.context, net_file, weights_files, options);
  });
}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

Answer Generator::generate(Request request, const std::function<bool(Token)>& on_token) {
  if (!is_idle()) fail("other requests are under way. Use submit() and step(), or cancel them.");
  const RequestId id = submit(std::move(request));
  Answer answer{.finish_reason = FinishReason::Cancelled};
  try {
    while (!is_idle()) {
      for (const Update& update : step()) {
        answer.finish_reason = update.finish_reason.value_or(answer.finish_reason);
        if (!update.token) continue;
        answer.tokens.push_back(*update.token);
        if (on_token && !on_token(*update.token)) cancel(id);
      }
    }
  } catch (...) {
    cancel(id);
    throw;
  }
  return answer;
}

RequestId Generator::submit(Request request) { return state_->get().submit(std::move(request)); }

std::vector<Update> Generator::step() {
  std::vector<Update> updates;
  state_->call([&] { updates = state_->get().step(); });
  return updates;
}

void Generator::cancel(RequestId request) { state_->get().cancel(request); }
bool Generator::is_idle() const { return state_->get().is_idle(); }
Index Generator::weight_bytes() const { return state_->get().weight_bytes(); }
Index Generator::cache_tokens() const { return state_->get().limits().cache_tokens; }

}  // namespace lockstep
