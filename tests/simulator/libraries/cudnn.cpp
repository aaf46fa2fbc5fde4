// cuDNN. The real library checks the descriptors, runs its heuristics and sizes the workspaces, for
// an H100 that is only described to it. The handle and the arithmetic are the simulator's.
#include <dlfcn.h>
#include <nvrtc.h>

#include <span>
#include <utility>

#include "simulator/libraries/cudnn_graph.h"
#include "simulator/libraries/h100.h"
#include "simulator/streams.h"

// The real library's function of that name.
#define REAL_CUDNN(function)                                                                     \
  ([] {                                                                                          \
    static void* const kFunction = lockstep::simulator::real_symbol("libcudnn.so.9", #function); \
    return reinterpret_cast<decltype(&(function))>(kFunction);                                   \
  }())

namespace lockstep::simulator {
namespace {

struct CudnnHandle : Object {
  static constexpr const char* kNoun = "cuDNN handle";

  cudaStream_t stream = nullptr;
};

struct Plan {
  std::shared_ptr<const Descriptor> graph;
  Engine engine;
  bool is_finalized;  // In the real library, which cannot load an engine that it compiles.
};

// The real library calls some of its own entry points, so the machine is not locked during its
// calls.
struct CudnnState {
  std::map<const void*, std::shared_ptr<Descriptor>> descriptors;
  std::map<const Descriptor*, void*> handles;  // The other way round.
  std::map<const void*, Plan> plans;
};

cudnnStatus_t cudnn_call(std::string_view name, const auto& body) {
  return api_call(name, CUDNN_STATUS_EXECUTION_FAILED, body);
}

auto with_cudnn_state(const auto& body) {
  const std::scoped_lock lock(machine().mutex);
  return body(machine().state<CudnnState>());
}

// Null for one that the real library made for itself.
std::shared_ptr<Descriptor> copy_of(const void* descriptor) {
  return with_cudnn_state([&](CudnnState& state) {
    return state.descriptors.contains(descriptor) ? state.descriptors.at(descriptor) : nullptr;
  });
}

Index element_bytes(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;
  }
}

void describe_the_card(void* descriptor, cudnnBackendAttributeName_t attribute) {
  static void* const kCard = [] {
    void* card = nullptr;
    REAL_CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card);
    REAL_CUDNN(cudnnBackendSetAttribute)
    (card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(kH100Properties),
     kH100Properties.data());
    if (REAL_CUDNN(cudnnBackendFinalize)(card) != CUDNN_STATUS_SUCCESS)
      end_process("this cuDNN refuses the card of h100.h. CUDNN_LOGLEVEL_DBG=1 shows why");
    return card;
  }();
  REAL_CUDNN(cudnnBackendSetAttribute)
  (descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &kCard);
}

template <class Note>
bool has_note(void* engine, cudnnBackendAttributeName_t attribute, cudnnBackendAttributeType_t type,
              Note note) {
  std::array<Note, 32> notes{};
  Index count = 0;
  REAL_CUDNN(cudnnBackendGetAttribute)(engine, attribute, type, notes.size(), &count, notes.data());
  return std::count(notes.begin(), notes.begin() + count, note) > 0;
}

// Whether cuDNN could compile an engine: it opens NVRTC by name, and NVRTC opens its built-ins.
bool nvrtc_works() {
  void* const library =
      dlopen(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000).c_str(), RTLD_NOW);
  if (library == nullptr) return false;
  const auto call = [&]<class Function>(Function* /*declared*/, const char* name,
                                        auto... arguments) {
    return reinterpret_cast<Function*>(dlsym(library, name))(arguments...) == NVRTC_SUCCESS;
  };
  nvrtcProgram program = nullptr;
  return call(decltype(&nvrtcCreateProgram){}, "nvrtcCreateProgram", &program, "", "", 0, nullptr,
              nullptr) &&
         call(decltype(&nvrtcCompileProgram){}, "nvrtcCompileProgram", program, 0, nullptr) &&
         call(decltype(&nvrtcDestroyProgram){}, "nvrtcDestroyProgram", &program);
}

thread_local std::string own_cudnn_error;

// With no real driver to load it, a plan that is compiled at run time always fails in the end.
cudnnStatus_t compile(void* plan) {
  if (settings().compiles_engines) {
    const cudnnStatus_t status = REAL_CUDNN(cudnnBackendFinalize)(plan);
    std::array<char, 4096> reason{};
    REAL_CUDNN(cudnnGetLastErrorString)(reason.data(), reason.size());
    own_cudnn_error = reason.data();
    if (own_cudnn_error.find("LoadData") == std::string::npos) return status;
  } else if (static const bool kWorks = nvrtc_works(); !kWorks) {
    own_cudnn_error = "NVRTC does not compile";
    return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
  }
  own_cudnn_error.clear();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t finalize_plan(void* handle, const Descriptor& described) {
  const Descriptor& config = described.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  void* const real_config =
      with_cudnn_state([&](CudnnState& state) { return state.handles.at(&config); });
  Plan plan{config.children.at(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).at(0)};

  void* engine = nullptr;
  Index count = 0;
  REAL_CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  REAL_CUDNN(cudnnBackendGetAttribute)
  (real_config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine);
  plan.engine.uses_tensor_cores =
      has_note(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
               CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  plan.engine.is_deterministic =
      !has_note(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  plan.is_finalized = !has_note(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  REAL_CUDNN(cudnnBackendDestroyDescriptor)(engine);

  describe_the_card(handle, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  const cudnnStatus_t status =
      plan.is_finalized ? REAL_CUDNN(cudnnBackendFinalize)(handle) : compile(handle);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  REAL_CUDNN(cudnnBackendGetAttribute)
  (plan.is_finalized ? handle : real_config,
   plan.is_finalized ? CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
                     : CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
   CUDNN_TYPE_INT64, 1, &count, &plan.engine.workspace_bytes);
  with_cudnn_state([&](CudnnState& state) { state.plans[handle] = plan; });
  return status;
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;
using lockstep::Index;

// NOLINTBEGIN(readability-identifier-naming)
size_t cudnnGetVersion() {
  return settings().cudnn_version.value_or(REAL_CUDNN(cudnnGetVersion)());
}

size_t cudnnGetCudartVersion() {
  return settings().cuda_of_cudnn.value_or(REAL_CUDNN(cudnnGetCudartVersion)());
}

void cudnnGetLastErrorString(char* message, size_t size) {
  if (own_cudnn_error.empty()) return REAL_CUDNN(cudnnGetLastErrorString)(message, size);
  std::snprintf(message, size, "%s", std::exchange(own_cudnn_error, "").c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return cudnn_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    *handle = machine.add<cudnnHandle_t>(std::make_shared<CudnnHandle>());
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnn_call(__func__, [&](Machine& machine) {
    machine.destroy<CudnnHandle>(handle);
    require_no_capture_on(machine.current_gpu());
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnn_call(__func__, [&](Machine& machine) {
    use_stream(stream);
    machine.use<CudnnHandle>(handle).stream = stream;
  });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return cudnn_call(__func__,
                    [&](Machine& machine) { *stream = machine.use<CudnnHandle>(handle).stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* descriptor) {
  const cudnnStatus_t status = REAL_CUDNN(cudnnBackendCreateDescriptor)(kind, descriptor);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  with_cudnn_state([&](CudnnState& state) {
    const auto& copy = state.descriptors[*descriptor] =
        std::make_shared<Descriptor>(Descriptor{kind});
    state.handles[copy.get()] = *descriptor;
  });
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  with_cudnn_state([&](CudnnState& state) {
    if (const auto entry = state.descriptors.extract(descriptor))
      state.handles.erase(entry.mapped().get());
    state.plans.erase(descriptor);
  });
  return REAL_CUDNN(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attribute,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  if (type == CUDNN_TYPE_HANDLE) {
    return cudnn_call(__func__, [&](Machine& machine) {
      // The real library looks at the handle's stream while it plans.
      use_stream(machine.use<CudnnHandle>(*static_cast<const cudnnHandle_t*>(elements)).stream);
    });
  }
  if (const auto copy = copy_of(descriptor);
      copy != nullptr && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    auto& children = copy->children[attribute] = {};
    for (void* const child : std::span(static_cast<void* const*>(elements), count))
      children.push_back(copy_of(child));
  } else if (copy != nullptr) {
    const auto* const bytes = static_cast<const std::byte*>(elements);
    copy->values[attribute].assign(bytes, bytes + count * element_bytes(type));
  }
  return REAL_CUDNN(cudnnBackendSetAttribute)(descriptor, attribute, type, count, elements);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attribute,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t* count, void* elements) {
  const auto plan = with_cudnn_state([&](CudnnState& state) {
    return state.plans.contains(descriptor) ? std::optional(state.plans.at(descriptor))
                                            : std::nullopt;
  });
  if (plan && !plan->is_finalized) {
    if (attribute != CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) return CUDNN_STATUS_NOT_SUPPORTED;
    *static_cast<Index*>(elements) = plan->engine.workspace_bytes;
    return CUDNN_STATUS_SUCCESS;
  }
  const cudnnStatus_t status =
      REAL_CUDNN(cudnnBackendGetAttribute)(descriptor, attribute, type, wanted, count, elements);
  // The heuristics fill in configurations, whose copies must learn which graph they are for.
  if (status == CUDNN_STATUS_SUCCESS && attribute == CUDNN_ATTR_ENGINEHEUR_RESULTS && wanted > 0) {
    const auto& graph = copy_of(descriptor)->children.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    for (void* const config : std::span(static_cast<void**>(elements), std::min(wanted, *count)))
      copy_of(config)->children[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = graph;
  }
  return status;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const auto copy = copy_of(descriptor);
  if (copy != nullptr && copy->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    return finalize_plan(descriptor, *copy);
  if (copy != nullptr && copy->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    describe_the_card(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return REAL_CUDNN(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  return cudnn_call(__func__, [&](Machine& machine) {
    const CudnnState& state = machine.state<CudnnState>();
    require(state.plans.contains(plan) && state.descriptors.contains(variant_pack),
            "the plan or the variant pack is not a live one");
    const auto& [graph, engine, is_finalized] = state.plans.at(plan);
    use_stream(machine.use<CudnnHandle>(handle).stream)
        .enqueue(cudnn_operation(graph, engine, *state.descriptors.at(variant_pack)));
  });
}
// NOLINTEND(readability-identifier-naming)
