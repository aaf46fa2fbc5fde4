#include "net/sink_writer.h"

namespace lockstep::inline net {

SinkWriter::SinkWriter(const Net& net, bool is_enabled) : net_(net), is_enabled_(is_enabled) {
  for (const Sink& sink : net.info().forward().sinks) {
    if (net.world().is_root()) files_.try_emplace(sink.layer, sink.file);
  }
}

void SinkWriter::write(const CompiledNet& program) {
  if (!is_enabled_) return;
  ProcessGroup& world = net_.world();
  for (const Sink& sink : program.forward().sinks) {
    const Shape& shape = sink.value.shape();
    // A value that all ranks have is written once.
    const Index rows = !info(sink.value).is_replicated() || world.is_root() ? shape[0] : 0;
    const std::vector<float> own =
        net_.executor().download(program.address(sink.value), rows * shape.count(1));
    const auto shapes = world.all_gather(rows > 0 ? to_string(shape.with(0, 1)) : "");
    const auto parts =
        world.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(float)});
    if (!world.is_root()) continue;
    at(net_.description().layers[sink.layer].place(), [&] {
      for (std::size_t rank = 0; rank < parts.size(); ++rank) {
        if (parts[rank].empty()) continue;
        if (shapes[rank] != shapes[0]) fail("its samples differ in shape. Set crop_size.");
        Tensor part(shape.with(0, std::ssize(parts[rank]) / sizeof(float) / shape.count(1)));
        std::memcpy(part.values.data(), parts[rank].data(), parts[rank].size());
        files_.at(sink.layer).append(sink.dataset, part);
      }
    });
  }
}

}  // namespace lockstep::inline net
