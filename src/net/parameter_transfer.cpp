// Moves a store's values between the host and the device, and between rank 0 and the ranks that
// hold the shares of a sharded parameter.
#include <glog/logging.h>

#include "net/parameter_store.h"

namespace lockstep::inline net {
namespace {

constexpr int kTag = 0;

// What rank 0 asks of another rank. Values to write follow it, and without any it asks to read.
// An empty message ends the requests.
struct ShareRequest {
  Index arena;  // Its place among those of on_root().
  Index parameter;
  Index first;
  Index count;
};

template <class T>
std::string_view text_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::vector<float> floats_of(std::string_view bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

// Pieces are whole rows, so that each can change its layout by itself.
Index row_size(const Parameter& parameter) {
  return parameter.request.layout == Layout::Plain ? 1 : parameter.request.shape.count(1);
}

bool are_zeros(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

}  // namespace

// The part of a piece that lies in a rank's share.
ParameterStore::Piece ParameterStore::held_part(Piece piece, int holder) const {
  const Parameter& parameter = parameters_[piece.parameter];
  if (!parameter.is_sharded()) return piece;
  const Index end = piece.first + piece.count;
  const Index first = std::clamp(parameter.shares().first_of(holder), piece.first, end);
  return {piece.parameter, first,
          std::clamp(parameter.shares().first_of(holder + 1), first, end) - first};
}

// The piece must lie in this rank's share.
std::vector<float> ParameterStore::download(Piece piece, const float* arena) const {
  const Parameter& parameter = parameters_[piece.parameter];
  const Index in_share = piece.first - rank() * parameter.room;
  if (arena != nullptr) return executor_.download(arena + parameter.offset + in_share, piece.count);
  const WeightCopy& copy = parameter.master();
  const TypedPointer start = copy.numbers() + (copy.is_share ? in_share : piece.first);
  if (!is_half(copy.type)) return executor_.download(start.address, piece.count);
  const Buffer wide =
      executor_.device().allocate(piece.count * Index{sizeof(float)}, Memory::Device);
  executor_.convert(elements<float>(wide), start, piece.count);
  return executor_.download(wide.get(), piece.count);
}

// Each copy takes what it has room for.
void ParameterStore::upload(Piece piece, float* arena, std::span<const float> values) {
  const Parameter& parameter = parameters_[piece.parameter];
  const auto upload_to = [&](TypedPointer array, bool is_share) {
    const Piece own = is_share ? held_part(piece, rank()) : piece;
    if (own.count == 0) return;
    const TypedPointer start = array + (own.first - (is_share ? rank() * parameter.room : 0));
    const std::span part = values.subspan(own.first - piece.first, own.count);
    if (!is_half(array.type)) return executor_.upload(start.address, part);
    const Buffer wide =
        executor_.device().allocate(own.count * Index{sizeof(float)}, Memory::Device);
    executor_.upload(wide.get(), part);
    executor_.convert(start, elements<float>(wide), own.count);
  };
  if (arena != nullptr) return upload_to(arena + parameter.offset, true);
  for (const WeightCopy* copy : {&parameter.full, &parameter.half}) {
    if (*copy) upload_to(copy->numbers(), copy->is_share);
  }
}

void ParameterStore::send_request(int holder, Piece piece, const float* arena,
                                  std::span<const float> values) const {
  const std::array request{ShareRequest{std::ranges::find(served_, arena) - served_.begin(),
                                        piece.parameter, piece.first, piece.count}};
  CHECK_LT(request[0].arena, std::ssize(served_));
  executor_.group().send(holder, kTag,
                         std::string(text_of<ShareRequest>(request)).append(text_of(values)), {});
}

std::vector<float> ParameterStore::collect(Piece piece, const float* arena) const {
  if (!parameters_[piece.parameter].is_sharded()) return download(piece, arena);
  if (served_.empty()) {
    fail(
        "the weights are sharded, so no rank can read them alone. Take a snapshot and read that, "
        "or "
        "set shard: NONE.");
  }
  std::vector<float> values;
  for (int holder = 0; holder < executor_.group().size(); ++holder) {
    const Piece part = held_part(piece, holder);
    if (part.count == 0) continue;
    if (holder != rank()) send_request(holder, part, arena, {});
    const std::vector<float> own =
        holder == rank() ? download(part, arena)
                         : floats_of(executor_.group().receive(holder, kTag, {}).bytes);
    values.insert(values.end(), own.begin(), own.end());
  }
  return values;
}

void ParameterStore::serve_root(const std::vector<float*>& arenas) {
  ProcessGroup& world = executor_.group();
  for (std::string bytes; !(bytes = world.receive(0, kTag, {}).bytes).empty();) {
    ShareRequest request;
    std::memcpy(&request, bytes.data(), sizeof request);
    const Piece piece{static_cast<int>(request.parameter), request.first, request.count};
    float* const arena = arenas[request.arena];
    if (bytes.size() > sizeof request) {
      upload(piece, arena, floats_of(std::string_view(bytes).substr(sizeof request)));
    } else {
      world.send(0, kTag, text_of<float>(download(piece, arena)), {});
    }
  }
}

void ParameterStore::on_root(std::vector<float*> arenas, const std::function<void()>& body) {
  ProcessGroup& world = executor_.group();
  if (!has_shares()) return world.is_root() ? body() : void();
  arenas.insert(arenas.end(), {nullptr, gradients()});
  if (!world.is_root()) return serve_root(arenas);
  const auto dismiss_ranks = [&] {
    served_.clear();
    for (int other = 1; other < world.size(); ++other) world.send(other, kTag, "", {});
  };
  served_ = std::move(arenas);
  try {
    body();
  } catch (...) {
    dismiss_ranks();
    throw;
  }
  dismiss_ranks();
}

void ParameterStore::read_pieces(const ParameterUse& use, const float* arena,
                                 const ValueSink& sink) const {
  const Parameter& parameter = parameters_[use.parameter];
  const auto& [shape, layout] = std::tie(parameter.request.shape, parameter.request.layout);
  const Index row = row_size(parameter);
  for_each_piece(shape.count(), row, [&](Index first, Index count) {
    std::vector<float> values = collect({use.parameter, first, count}, arena);
    if (layout != Layout::Plain)
      values = from_layout(values, shape.with(0, count / row), layout).values;
    sink(first, values);
  });
}

void ParameterStore::write_pieces(const ParameterUse& use, float* arena,
                                  const ValueSource& source) {
  Parameter& parameter = parameters_[use.parameter];
  parameter.is_base = false;
  const Shape& shape = parameter.request.shape;
  const Layout layout = parameter.request.layout;
  const Index row = row_size(parameter);
  const bool forwards = parameter.is_sharded() && !served_.empty();
  const bool holds_all = arena == nullptr && (!parameter.master().is_share ||
                                              (parameter.half && !parameter.half.is_share));
  for_each_piece(shape.count(), row, [&](Index first, Index count) {
    const Piece piece{use.parameter, first, count};
    if (!forwards && !holds_all && held_part(piece, rank()).count == 0) return;
    std::vector<float> values(count);
    source(first, values);
    if (layout != Layout::Plain)
      values = to_layout({shape.with(0, count / row), std::move(values)}, layout);
    upload(piece, arena, values);
    for (int holder = 1; forwards && holder < executor_.group().size(); ++holder) {
      if (const Piece part = held_part(piece, holder); part.count > 0)
        send_request(holder, part, arena,
                     std::span(values).subspan(part.first - first, part.count));
    }
  });
}

Tensor ParameterStore::read(const ParameterUse& use, const float* arena) const {
  Tensor tensor(use.shape);
  if (arena == nullptr || parameters_[use.parameter].trainable)
    read_pieces(use, arena, copy_to(tensor.values.data()));
  return tensor;
}

void ParameterStore::write(const ParameterUse& use, const Tensor& values, float* arena) {
  if (arena == nullptr || parameters_[use.parameter].trainable)
    write_pieces(use, arena, copy_from(values.values.data()));
}

void ParameterStore::load(const ParameterUse& use, const ValueSource& source) {
  write_pieces(use, nullptr, source);
  parameters_[use.parameter].is_given = true;
}

void ParameterStore::mark_given(int layer) {
  for (const ParameterUse& use : of_layer(layer)) parameters_[use.parameter].is_given = true;
}

bool ParameterStore::mark_base() {
  if (!table().has_adapters()) return false;
  bool has_new = false;
  for (Parameter& own : parameters_) {
    if (own.is_given && !own.is_mutable()) has_new |= !std::exchange(own.is_base, true);
  }
  return has_new;
}

bool ParameterStore::is_all_zero(const ParameterUse& use) const {
  const Piece own = held_part({use.parameter, 0, use.shape.count()}, rank());
  // The first few nearly always tell, which spares a download of the whole net.
  const Index few = std::min<Index>(own.count, 64);
  bool is_zero = few == 0 || are_zeros(download({own.parameter, own.first, few}, nullptr));
  for_each_piece(own.count, 1, [&](Index first, Index count) {
    is_zero = is_zero && are_zeros(download({own.parameter, own.first + first, count}, nullptr));
  });
  if (!parameters_[use.parameter].is_sharded()) return is_zero;
  return !executor_.group().any(!is_zero, [] {});
}

}  // namespace lockstep::inline net
