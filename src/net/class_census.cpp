#include "net/class_census.h"

#include <algorithm>
#include <mutex>

#include "compiler/provenance.h"
#include "core/parallel.h"
#include "core/progress_tracker.h"

namespace lockstep::inline net {
namespace {

// What has been seen of a set's labels.
struct ClassCensus {
  void count(float label) {
    if (label == ignored) {
      has_ignored = true;
    } else if (classes == 0) {
      classes = 1;
      first_class = label;
    } else if (label != first_class) {
      classes = 2;
    }
  }

  void merge(const ClassCensus& other) {
    if (other.classes > 0) count(other.first_class);
    classes = std::max(classes, other.classes);
    has_ignored |= other.has_ignored;
  }

  float ignored;
  bool has_ignored = false;
  int classes = 0;  // Counted up to 2.
  float first_class = 0;
};

ClassCensus census_of_sample(const Dataset& source, Index index, int top, float ignored) {
  ClassCensus census{ignored};
  // Each wait that begins shows the watchdog progress, and one that lasts names its sample.
  const std::string place = location_of(source, index);
  const BlockingScope wait(WaitReason::Sample, place);
  try {
    for (const float label : source.whole_top(index, top)) census.count(label);
  } catch (const Error&) {
    // A bad sample is reported, or replaced, when its turn comes.
  }
  return census;
}

// Reads in rounds of growing size, after each of which all ranks know what any has seen.
void count_classes(const Dataset& source, int top, int threads, ProcessGroup& world,
                   ClassCensus& census) {
  constexpr Index kMostForEachThread = 64;
  const SampleOrder order{source.size(), RandomKey()};  // Shuffled, since sets are often sorted.
  const Index most = kMostForEachThread * std::ranges::min(all_gather(world, threads));
  std::mutex mutex;
  for (Index done = 0; done < source.size() && census.classes < 2;) {
    const Index round =
        std::min(std::clamp<Index>(done, world.size(), most * world.size()), source.size() - done);
    const Part part(round, world.rank(), world.size());
    parallel_for(part.end - part.first, threads, [&, ignored = census.ignored](Index i) {
      const ClassCensus own =
          census_of_sample(source, order.sample_at(done + part.first + i), top, ignored);
      const std::lock_guard lock(mutex);
      census.merge(own);
    });
    for (const ClassCensus& other : all_gather(world, census)) census.merge(other);
    done += round;
  }
}

}  // namespace

void require_two_classes(const NetInfo& net, ProcessGroup& world) {
  const std::vector<LayerDescription>& layers = net.description.layers;
  const auto is_of_files = [&](TopId top) {
    return file_batch_size(layers[top.layer].config).has_value();
  };
  std::set<std::pair<std::set<TopId>, int>> judged;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    const std::optional<int> ignored = ignore_label_of(layers[layer].config);
    if (!ignored) continue;
    const std::set<TopId> tops = copied_tops(net.description, layer, 1, Copying::Resampled);
    if (!std::ranges::all_of(tops, is_of_files) || !judged.emplace(tops, *ignored).second) continue;

    ClassCensus census{static_cast<float>(*ignored)};
    for (const auto& [source, top] : tops) {
      count_classes(*net.datasets.at(source).dataset, top, std::max(net.options.loader_threads, 1),
                    world, census);
    }
    if (!census.has_ignored || census.classes > 1) continue;
    fail(
        "{}: ignore_label {} leaves {} among the labels of {}, so the result would mean nothing. "
        "Number the classes from 0: masks of 0 and 255 need 0 and 1.",
        layers[layer].place(), *ignored,
        census.classes == 0 ? "no class" : fmt::format("only one class, {},", census.first_class),
        layers[tops.begin()->layer].place());
  }
}

}  // namespace lockstep::inline net
