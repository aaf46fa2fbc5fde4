#include "net/net_loader.h"

#include <glog/logging.h>

#include <numeric>

#include "data/audit.h"
#include "io/file.h"
#include "net/data_layers.h"

namespace lockstep::inline net {
namespace {

// Returns the lines of all ranks, in the ranks' order.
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

}  // namespace

NetLoader::NetLoader(Net& net)
    : net_(net),
      info_(net.info()),
      cursor_{.batch = info_.global_batch(),
              .epoch = info_.options.whole_epochs ? info_.epoch_size().value_or(0) : 0},
      label_readers_(find_label_readers(info_)) {
  net.before_relabeling = [this] { stop(); };
  seek(0);
}

template <class Body>
decltype(auto) NetLoader::in_layer(int layer, Body body) const {
  try {
    return body();
  } catch (const Error& error) {
    std::string place = info_.description.layers[layer].place();
    if (info_.datasets.contains(layer)) {
      for (const int other : info_.datasets.at(layer).paired) {
        if (other == layer) continue;
        place += fmt::format(", read with \"{}\"", info_.description.layers[other].config.name());
      }
    }
    fail("{}: {}", place, error.what());
  }
}

void NetLoader::start() {
  for (const auto& [layer, open] : info_.datasets) {
    if (prefetchers_.contains(layer) || open.paired.front() != layer) continue;
    if (open.dataset->size() == 0) {
      fail(
          "{}: it has no samples. Give it arrays with Python's set_input_arrays; for files, use "
          "another layer.",
          info_.description.layers[layer].place());
    }
    prefetchers_.try_emplace(layer, plan_from(info_, layer, cursor_.position),
                             info_.options.loader_threads, net_.executor().device(),
                             net_.executor().compute(), stats_);
  }
}

void NetLoader::seek(Index position) {
  stop();
  cursor_.packing = info_.packing();
  cursor_.seek(position);
}

void NetLoader::mark() {
  mark_ = cursor_;
  start();
  for (auto& [layer, prefetcher] : prefetchers_) prefetcher.mark();
}

void NetLoader::rewind() {
  cursor_ = mark_;
  for (auto& [layer, prefetcher] : prefetchers_) prefetcher.rewind();
}

// By data layer: the next batch's shapes, if they differ from those of the layer's first sample.
std::map<int, Fields> NetLoader::unusual_fields() {
  start();
  std::map<int, Fields> unusual;
  for (const auto& [layer, open] : info_.datasets) {
    if (open.plan.packs() && token_fields(cursor_.next_pass().size) != open.plan.fields)
      unusual[layer] = token_fields(cursor_.next_pass().size);
    if (!open.plan.shapes_vary) continue;
    const Fields all =
        in_layer(layer, [&prefetcher = prefetcher_of(layer)] { return prefetcher.next().fields; });
    const auto first = all.begin() + first_field(info_, layer);
    Fields fields(first, first + std::ssize(open.plan.fields));
    if (fields != open.plan.fields) unusual[layer] = std::move(fields);
  }
  return unusual;
}

void NetLoader::describe_next(ProgramKey& key) {
  if (cursor_.next_size() < cursor_.batch && !cursor_.packing) key.samples = cursor_.next_size();
  if (info_.shapes_vary()) check_next_batch();
  key.data_fields = unusual_fields();
}

std::string NetLoader::next_sample(int layer) {
  return sample_location(info_, layer, prefetcher_of(layer).next().indices.front());
}

void NetLoader::check_labels(TopId top, std::span<const float> values) const {
  if (!input_guard) return;
  const auto [first, end] = label_readers_.equal_range(top);
  for (auto reader = first; reader != end; ++reader) {
    const LabelSite& site = reader->second.site;
    at(info_.description.layers[site.layer].place(),
       [&] { data::check_labels(values, site.limit, site.ignored, reader->second.remedy); });
  }
}

void NetLoader::check_labels(TopId top, const LabelReader& reader,
                             const DataLoader::Batch& batch) const {
  const Index field = first_field(info_, top.layer) + top.top;
  const std::span<const Index> lengths = info_.datasets.at(top.layer).dataset->lengths();
  const auto* row = reinterpret_cast<const float*>(batch.arrays[field]);
  for (const Index index : batch.indices) {
    const std::size_t count = lengths.empty() ? batch.fields[field].shape.count() : lengths[index];
    try {
      data::check_labels(reader.columns.of({row, count}), reader.site.limit, reader.site.ignored,
                         reader.remedy);
    } catch (const Error& error) {
      fail("{}: {}: {}", info_.description.layers[reader.site.layer].place(),
           sample_location(info_, top.layer, index), error.what());
    }
    row += count;
  }
}

void NetLoader::check_next_batch() {
  if (!input_guard || info_.datasets.empty()) return;
  input_guard([&] {
    start();
    for (const auto& [layer, open] : info_.datasets) {
      const DataLoader::Batch& batch =
          *in_layer(layer, [&own = prefetcher_of(layer)] { return &own.next(); });
      // Pixels are left to the device, since the host would have to unpack them too.
      for (const auto& [top, reader] : label_readers_) {
        if (top.layer == layer && !is_packed_top(*open.dataset, top.top))
          check_labels(top, reader, batch);
      }
    }
  });
}

Index NetLoader::deliver(const CompiledNet& program) {
  if (!info_.shapes_vary()) check_next_batch();
  CHECK(unusual_fields() == program.key().data_fields);
  for (const auto& [layer, fields] : program.forward().data_fields) {
    if (prefetchers_.contains(layer)) deliver_paired(program, layer);
  }
  resumed_checksums_.clear();
  // Where the caller brings the samples, random numbers must move on by as many as it brings.
  if (const auto& batch = program.forward().batch; info_.datasets.empty() && batch)
    cursor_.batch = std::max<Index>(batch->global, 1);
  const Index position = cursor_.position;
  cursor_.advance();
  return position;
}

void NetLoader::deliver_paired(const CompiledNet& program, int layer) {
  const OpenDataset& open = info_.datasets.at(layer);
  const std::map<int, Values>& fields = program.forward().data_fields;
  destinations_.clear();
  for (const int member : open.paired) {
    for (std::size_t i = 0; i < info_.datasets.at(member).plan.fields.size(); ++i)
      destinations_.push_back(program.address(fields.at(member)[i]));
  }
  // A mixed batch has the partners' rows once, but each layer has a last field for them.
  // A counting pass has no memory for the fields that it does not read.
  std::vector<float*> partners;
  for (const int member : open.plan.mixes ? open.paired : std::vector<int>()) {
    if (float* const own = program.address(fields.at(member).back())) partners.push_back(own);
  }
  if (!partners.empty()) destinations_.push_back(partners[0]);
  in_layer(layer, [&] { prefetcher_of(layer).deliver(destinations_); });
  for (std::size_t i = 1; i < partners.size(); ++i)
    net_.executor().compute().copy(partners[i], partners[0], info(fields.at(layer).back()).bytes());
}

void NetLoader::set_arrays(const std::string& layer, Tensor data, Tensor labels) {
  const auto is_named = [&](const auto& open) {
    const proto::LayerParameter& config = info_.description.layers[open.first].config;
    return config.name() == layer && !traits_of(config).data.reads_files;
  };
  const auto found = std::ranges::find_if(info_.datasets, is_named);
  if (found == info_.datasets.end()) fail("the net has no MemoryData layer \"{}\".", layer);
  const std::uint32_t checksum = extend_checksum(extend_checksum(0, data.values), labels.values);
  stop();
  in_layer(found->first,
           [&] { found->second.dataset->assign(std::move(data), std::move(labels)); });
  checksums_[layer] = checksum;
  const auto resumed = resumed_checksums_.find(layer);
  if (resumed == resumed_checksums_.end() || resumed->second != checksum) cursor_.position = 0;
  if (info_.options.whole_epochs) cursor_.epoch = *info_.epoch_size();
}

Index NetLoader::report_skipped() {
  const auto skips = [](const auto& open) { return open.second.plan.skips_unreadable; };
  if (std::ranges::none_of(info_.datasets, skips)) return 0;
  const std::vector<Index> counts = all_gather(net_.world(), stats_.skipped);
  const Index total = std::reduce(counts.begin(), counts.end());
  if (std::exchange(skipped_, total) == total) return total;
  for (const std::string& message : all_lines(net_.world(), stats_.messages))
    LOG_IF(WARNING, reported_.insert(message).second) << "Skipping " << message;
  LOG(WARNING) << fmt::format("Skipped {} so far, in the {} net",
                              counted(total, "unreadable sample"),
                              proto::Phase_Name(info_.description.options.state().phase()));
  return total;
}

std::vector<std::string> NetLoader::find_bad_samples(const SampleObserver& observe) {
  std::vector<std::string> lines;
  for (const auto& [layer, open] : info_.datasets) {
    Constraints constraints{.check_fields = [this, own = layer](const Fields& fields) {
      if (info_.datasets.size() == 1) build_forward_graph(info_, {.data_fields = {{own, fields}}});
    }};
    for (const auto& [top, reader] : label_readers_) {
      if (top.layer == layer)
        constraints.labels.push_back(
            {top.top, reader.columns, reader.site.limit, reader.site.ignored, reader.remedy});
    }
    const auto own = data::find_bad_samples(open.plan, constraints, info_.options.loader_threads,
                                            [&, source = layer](const Sample& sample) {
                                              if (observe) observe(source, sample);
                                            });
    std::ranges::move(all_lines(net_.world(), own), std::back_inserter(lines));
  }
  return lines;
}

}  // namespace lockstep::inline net
