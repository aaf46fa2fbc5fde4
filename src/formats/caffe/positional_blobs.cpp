#include "formats/caffe/positional_blobs.h"

#include <memory>
#include <set>

#include "core/error.h"

namespace lockstep::inline formats {
namespace {

using Blobs = std::vector<StoredBlob>;

constexpr const char* kResumeRemedy =
    "Resume with the net and solver type that wrote it, or start from its .caffemodel with "
    "--weights.";

std::vector<std::string> in_order_of_first_use(const std::vector<std::string>& blob_names) {
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const std::string& name : blob_names) {
    if (seen.insert(name).second) names.push_back(name);
  }
  return names;
}

// A tensor that is not listed gives zeros.
void read_array(const LazyTensors& tensors, const std::string& name, const Shape& shape,
                google::protobuf::RepeatedField<float>& array) {
  if (shape.count() > kLargestMessage)
    fail("a blob of {} is too large for Caffe's formats. Save it as safetensors.", shape);
  array.Resize(static_cast<int>(shape.count()), 0);
  if (tensors.contains(name)) tensors.at(name).read(copy_to(array.mutable_data()));
}

StoredTensor held_in_memory(Tensor tensor) {
  const auto values = std::make_shared<std::vector<float>>(std::move(tensor.values));
  return {tensor.shape, [values](Index first, std::span<float> piece) {
            copy_from(values->data())(first, piece);
          }};
}

StoredTensor open_blob(const Blobs& blobs, int position, const Shape& shape) {
  const StoredBlob& stored = blobs[position];
  if (!stored.fits(shape)) {
    fail("its blob {} is {}, but the net's is {}. {}", position, stored.tensor.shape, shape,
         kResumeRemedy);
  }
  return {shape, stored.source()};
}

// The MPI fork keeps a momentum for each use of a shared parameter, and steps by their sum.
StoredTensors merge_uses(const Blobs& blobs, const NamedWeights& weights) {
  StoredTensors merged;
  for (int i = 0; const std::string& name : weights.blob_names) {
    const int position = i++;
    if (!merged.contains(name)) {
      merged[name] = open_blob(blobs, position, weights.values.at(name).shape);
      continue;
    }
    Tensor total = merged[name].read_whole();
    const Tensor part = open_blob(blobs, position, blobs[position].tensor.shape).read_whole();
    if (part.values.size() != total.values.size())
      fail("its history is of another net. {}", kResumeRemedy);
    std::ranges::transform(total.values, part.values, total.values.begin(), std::plus());
    merged[name] = held_in_memory(std::move(total));
  }
  return merged;
}

}  // namespace

// The parts come in the order of Protobuf's fields, so that the file is that of one message.
void for_each_part_of_caffemodel(const NamedWeights& weights,
                                 const std::function<void(proto::NetParameter&)>& take) {
  proto::NetParameter start = weights.outline;
  start.clear_layer();
  proto::NetParameter end;
  end.mutable_class_name()->Swap(start.mutable_class_name());
  take(start);
  auto name = weights.blob_names.begin();
  for (const proto::LayerParameter& outline : weights.outline.layer()) {
    proto::NetParameter part;
    proto::LayerParameter& layer = *part.add_layer() = outline;
    for (proto::BlobProto& blob : *layer.mutable_blobs()) {
      const Shape shape = to_shape(blob.shape());
      read_array(weights.values, *name, shape, *blob.mutable_data());
      if (weights.gradients) read_array(*weights.gradients, *name, shape, *blob.mutable_diff());
      ++name;
    }
    take(part);
  }
  take(end);
}

void for_each_part_of_solverstate(const NamedWeights& weights,
                                  const OptimizerState<LazyTensors>& optimizer, BlobValues values,
                                  const std::function<void(proto::SolverState&)>& take) {
  const std::vector<std::string> names = in_order_of_first_use(weights.blob_names);
  const auto give = [&](const LazyTensors& tensors, bool is_average) {
    for (const std::string& name : names) {
      const Shape& shape = weights.values.at(name).shape;
      proto::SolverState part;
      proto::BlobProto& blob = *(is_average ? part.add_average() : part.add_history());
      blob = outline_blob(shape);
      if (values == BlobValues::Read) read_array(tensors, name, shape, *blob.mutable_data());
      take(part);
    }
  };
  for (const LazyTensors& history : optimizer.histories) give(history, false);
  if (optimizer.average) give(averaged(weights, *optimizer.average).values, true);
}

proto::NetParameter to_caffemodel(const NamedWeights& weights) {
  proto::NetParameter model;
  for_each_part_of_caffemodel(weights, [&](proto::NetParameter& part) {
    part.layer().empty() ? model.MergeFrom(part) : model.add_layer()->Swap(part.mutable_layer(0));
  });
  return model;
}

proto::SolverState to_solverstate(proto::SolverState header, const NamedWeights& weights,
                                  const OptimizerState<LazyTensors>& optimizer, BlobValues values) {
  for_each_part_of_solverstate(weights, optimizer, values, [&](proto::SolverState& part) {
    part.history().empty() ? header.add_average()->Swap(part.mutable_average(0))
                           : header.add_history()->Swap(part.mutable_history(0));
  });
  return header;
}

OptimizerState<StoredTensors> name_blobs(const SolverStateFile& state, const NamedWeights& weights,
                                         HistoryForm form) {
  const std::vector<std::string> names = in_order_of_first_use(weights.blob_names);
  const int each = static_cast<int>(names.size());
  const auto open_from = [&](const Blobs& blobs, int position) {
    StoredTensors tensors;
    for (const std::string& name : names)
      tensors[name] = open_blob(blobs, position++, weights.values.at(name).shape);
    return tensors;
  };
  OptimizerState<StoredTensors> named;
  if (std::ssize(state.history) == form.count * each) {
    for (int i = 0; i < form.count; ++i)
      named.histories.push_back(open_from(state.history, i * each));
  } else if (form.is_momentum && std::ssize(state.history) == std::ssize(weights.blob_names)) {
    named.histories.push_back(merge_uses(state.history, weights));
  } else {
    fail("it holds {}, but this solver keeps {}. {}",
         counted(std::ssize(state.history), "history blob"), form.count * each, kResumeRemedy);
  }
  if (std::ssize(state.average) == each) named.average = open_from(state.average, 0);
  return named;
}

}  // namespace lockstep::inline formats
