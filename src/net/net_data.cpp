#include "net/net_data.h"

#include <glog/logging.h>

#include <numeric>

#include "data/audit.h"
#include "data/datasets/memory.h"
#include "data/paired_reading.h"

namespace lockstep::inline net {
namespace {

// Those of all ranks, in the ranks' order.
std::vector<std::string> all_lines(ProcessGroup& world, const std::vector<std::string>& own) {
  std::string joined;
  for (const std::string& line : own) joined += line + '\0';
  std::vector<std::string> lines;
  for (const std::string& text : world.all_gather(joined)) {
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line, '\0');) lines.push_back(line);
  }
  return lines;
}

// From this one on, a source's tops are its fields as they were read. An image is unpacked first.
int first_plain_top(const proto::LayerParameter& source) {
  return source.type() == "HDF5Data" ? 0 : 1;
}

// What the layers that read a source's tops as labels accept.
std::vector<LabelRange> label_ranges(const NetGraph& outline, int layer,
                                     const proto::LayerParameter& config) {
  std::vector<LabelRange> ranges;
  for (const LabelSite& site : outline.label_sites) {
    const std::size_t top = std::ranges::find(config.top(), site.blob) - config.top().begin();
    const bool is_own =
        static_cast<int>(top) < config.top_size() && outline.blobs.at(site.blob).layer == layer;
    if (is_own && static_cast<int>(top) >= first_plain_top(config))
      ranges.push_back({top, site.limit, site.ignored});
  }
  return ranges;
}

}  // namespace

NetData::NetData(NetParts& net, const NetGraph& outline, Executor& executor, ProcessGroup& world)
    : net_(net), executor_(executor), world_(world) {
  for (const Sink& sink : outline.sinks) {
    if (world.is_root()) outputs_.try_emplace(sink.layer, sink.file);
  }
}

template <class Body>
decltype(auto) NetData::in_layer(int layer, Body body) const {
  try {
    return body();
  } catch (const Error& error) {
    std::string place = net_.description.layers[layer].place();
    if (net_.sources.contains(layer)) {
      for (const int other : net_.sources.at(layer).paired) {
        if (other == layer) continue;
        place += fmt::format(", read with \"{}\"", net_.description.layers[other].config.name());
      }
    }
    fail("{}: {}", place, error.what());
  }
}

void NetData::start(const BatchCursor& cursor) {
  for (const auto& [layer, open] : net_.sources) {
    if (feeds_.contains(layer) || open.paired.front() != layer) continue;
    if (open.source->size() == 0) {
      fail(
          "{}: it has no samples. Give it arrays with Python's set_input_arrays; for files, use "
          "another layer.",
          net_.description.layers[layer].place());
    }
    std::vector<ReadingPlan> plans;
    for (const int member : open.paired) plans.push_back(net_.sources.at(member).plan);
    ReadingPlan plan = joined_plan(std::move(plans));
    // A source with a batch size of its own has taken as many batches as the first one.
    const Index passes = cursor.position / cursor.batch;
    plan.cursor.position +=
        plan.cursor.batch == cursor.batch ? cursor.position : passes * plan.cursor.batch;
    feeds_.try_emplace(layer, plan, net_.settings.loader_threads, executor_.device(),
                       executor_.compute(), record_);
  }
}

void NetData::mark(const BatchCursor& cursor) {
  start(cursor);
  for (auto& [layer, feed] : feeds_) feed.mark();
}

void NetData::rewind() {
  for (auto& [layer, feed] : feeds_) feed.rewind();
}

Index NetData::first_field(int layer) const {
  Index first = 0;
  for (auto earlier = net_.sources.at(layer).paired.begin(); *earlier != layer; ++earlier)
    first += std::ssize(net_.sources.at(*earlier).plan.fields);
  return first;
}

std::map<int, Fields> NetData::unusual_fields(const BatchCursor& cursor) {
  start(cursor);
  std::map<int, Fields> unusual;
  for (const auto& [layer, open] : net_.sources) {
    if (!open.plan.shapes_vary) continue;
    const Fields all = in_layer(layer, [&feed = feed_of(layer)] { return feed.next().fields; });
    const auto first = all.begin() + first_field(layer);
    Fields fields(first, first + std::ssize(open.plan.fields));
    if (fields != open.plan.fields) unusual[layer] = std::move(fields);
  }
  return unusual;
}

std::string NetData::next_sample(int layer) {
  return location_of(*net_.sources.at(layer).source, feed_of(layer).next().index);
}

void NetData::inspect_next(const BatchCursor& cursor, const Inspector& inspect) {
  start(cursor);
  for (const auto& [layer, open] : net_.sources) {
    const DataLoader::Batch& batch =
        *in_layer(layer, [&feed = feed_of(layer)] { return &feed.next(); });
    const Index samples = batch.rows - open.plan.rows_for(0);
    const proto::LayerParameter& config = net_.description.layers[layer].config;
    for (int top = first_plain_top(config); top < config.top_size(); ++top) {
      const Index field = first_field(layer) + top;
      const std::size_t count = samples * batch.fields[field].shape.count();
      inspect(layer, top, {reinterpret_cast<const float*>(batch.arrays[field]), count});
    }
  }
}

void NetData::deliver(const CompiledNet& program, const BatchCursor& cursor) {
  start(cursor);
  CHECK(unusual_fields(cursor) == program.request().source_fields) << "Use Net::compile_next.";
  for (const auto& [layer, fields] : program.source().source_fields) {
    if (feeds_.contains(layer)) deliver_paired(program, layer);
  }
}

void NetData::deliver_paired(const CompiledNet& program, int layer) {
  const OpenSource& open = net_.sources.at(layer);
  const std::map<int, Values>& fields = program.source().source_fields;
  const auto address = [&](Value field) { return program.program().address(field.id()); };
  destinations_.clear();
  for (const int member : open.paired) {
    for (std::size_t i = 0; i < net_.sources.at(member).plan.fields.size(); ++i)
      destinations_.push_back(address(fields.at(member)[i]));
  }
  // A mixed batch has the partners' rows once, but each layer has a last field for them.
  // A counting pass has no memory for the fields that it does not read.
  std::vector<float*> partners;
  for (const int member : open.plan.mixes ? open.paired : std::vector<int>()) {
    if (float* const own = address(fields.at(member).back())) partners.push_back(own);
  }
  if (!partners.empty()) destinations_.push_back(partners[0]);
  in_layer(layer, [&] { feed_of(layer).deliver(destinations_); });
  for (std::size_t i = 1; i < partners.size(); ++i)
    executor_.compute().copy(partners[i], partners[0], info(fields.at(layer).back()).bytes());
}

void NetData::write_out(const CompiledNet& program) {
  if (!net_.settings.writes_outputs) return;
  for (const Sink& sink : program.source().sinks) {
    const Shape& shape = sink.value.shape();
    // A value that all ranks have is written once.
    const Index rows = sink.per_rank || world_.is_root() ? shape[0] : 0;
    const std::vector<float> own =
        executor_.download(program.program().address(sink.value.id()), rows * shape.count(1));
    const auto shapes = world_.all_gather(rows > 0 ? to_string(shape.with(0, 1)) : "");
    const auto parts =
        world_.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(float)});
    if (!world_.is_root()) continue;
    in_layer(sink.layer, [&] {
      for (std::size_t rank = 0; rank < parts.size(); ++rank) {
        if (parts[rank].empty()) continue;
        if (shapes[rank] != shapes[0]) fail("its samples differ in shape. Set crop_size.");
        Tensor part(shape.with(0, std::ssize(parts[rank]) / sizeof(float) / shape.count(1)));
        std::memcpy(part.values.data(), parts[rank].data(), parts[rank].size());
        outputs_.at(sink.layer).append(sink.dataset, part);
      }
    });
  }
}

void NetData::assign(const std::string& layer, Tensor data, Tensor labels) {
  for (auto& [index, open] : net_.sources) {
    auto* const memory = dynamic_cast<MemoryDataset*>(open.source.get());
    if (memory == nullptr || net_.description.layers[index].config.name() != layer) continue;
    stop();
    in_layer(index, [&] { memory->assign(std::move(data), std::move(labels)); });
    open.plan.order.size = memory->size();
    if (net_.settings.whole_epochs) open.plan.cursor.epoch = memory->size();
    return;
  }
  fail("the net has no MemoryData layer \"{}\".", layer);
}

Index NetData::report_skipped() {
  const auto skips = [](const auto& open) { return open.second.plan.skips_unreadable; };
  if (std::ranges::none_of(net_.sources, skips)) return 0;
  const std::vector<Index> counts = all_gather(world_, record_.skipped);
  const Index total = std::reduce(counts.begin(), counts.end());
  if (std::exchange(skipped_, total) == total) return total;
  for (const std::string& message : all_lines(world_, record_.messages))
    LOG_IF(WARNING, reported_.insert(message).second) << "Skipping " << message;
  LOG(WARNING) << fmt::format("Skipped {} so far, in the {} net",
                              counted(total, "unreadable sample"),
                              proto::Phase_Name(net_.description.options.state().phase()));
  return total;
}

std::vector<std::string> NetData::find_bad_samples(const NetGraph& outline) {
  std::vector<std::string> lines;
  for (const auto& [layer, open] : net_.sources) {
    const Constraints constraints{
        label_ranges(outline, layer, net_.description.layers[layer].config),
        [this, own = layer](const Fields& fields) {
          if (net_.sources.size() == 1) NetGraph(net_, {.source_fields = {{own, fields}}});
        }};
    const auto own =
        lockstep::find_bad_samples(open.plan, constraints, net_.settings.loader_threads);
    std::ranges::move(all_lines(world_, own), std::back_inserter(lines));
  }
  return lines;
}

}  // namespace lockstep::inline net
