// What the rest of Lockstep needs to know about a layer without building it.
//
// Each layer type declares its traits where it is registered, and no code outside this folder
// compares type names. The defaults describe an ordinary layer that computes its tops.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lockstep/shape.h"
#include "proto/net.pb.h"

namespace lockstep::inline layers {

enum class LayerRole {
  Compute,
  Input,      // The caller fills its tops.
  Synthetic,  // It makes its tops up, as DummyData does.
  Data,       // It reads a data set.
  Loss,       // Its first top has a loss_weight of 1, and need not be named.
  Metric,     // Its first top scores a prediction, and a higher score is better.
  Sink,       // It has no tops.
};

// How much of a bottom's values a layer passes on unchanged, from nothing to all.
enum class Copying {
  Nothing,
  ByIndex,    // The rows that another bottom picks.
  Resampled,  // All that are still there after resizing a map of labels.
  Part,
  All,
};

// Of Gather and Scatter, which move each bottom to the top at the same position.
enum class Exchange { None, Gather, Scatter };

// What a layer does with a flat bottom, which is one that does not depend on the data.
enum class FlatBottom {
  Passes,
  Blocks,        // The layer has no slope there, so no gradient gets through.
  IsAdded,       // It is added to the other bottoms.
  IsMultiplied,  // It is multiplied by the other bottoms, and so blocks their gradients.
};

// What a layer takes a top for, from the least to the most demanding.
enum class TopUse {
  Numbers,
  Ids,          // Or anything else in which two samples cannot be blended.
  ClassLabels,  // The labels for a prediction that is made from other tops.
};

// How a loss or a metric compares predictions with a target.
struct Comparison {
  int target = 1;  // This bottom has the target, and those before it have predictions.
  TopUse use = TopUse::Ids;
  std::optional<int> ignore_label;
  bool later_bottoms_are_weights = false;  // If so, they have a weight for each element.
  // The type of the layer that turns the prediction into probabilities, if there is one.
  std::string activation;
};

// How a data set stores its samples, as far as the predictor can read its inputs in the same way.
enum class SampleStorage { Other, Database, ImageFiles, VideoFrames };

// The data set of a layer whose role is Data.
struct DataTraits {
  Index batch_size = 0;
  bool reads_files = true;  // If not, the program gives the layer arrays.
  bool has_labels = true;   // If so, the first top has the images and the second their labels.
  SampleStorage storage = SampleStorage::Other;
  // Set if the settings give the shape of every sample, which no transform_param then changes.
  std::optional<Shape> fixed_sample;
  // Lists the names of the classes without opening the set. Null if it cannot have any.
  std::vector<std::string> (*list_classes)(const proto::LayerParameter&) = nullptr;
};

struct LayerTraits {
  LayerRole role = LayerRole::Compute;
  bool is_users_code = false;  // A Python layer, or one from register_layer.
  bool runs_on_host = false;
  bool is_random_in_training = false;  // As a Dropout is.
  bool gives_probabilities = false;    // As a Softmax does.
  DataTraits data;
  std::optional<Comparison> comparison;

  // How values flow from its bottoms to its tops.
  Copying copies = Copying::Nothing;
  Exchange exchange = Exchange::None;
  FlatBottom flat_bottom = FlatBottom::Passes;
  bool reads_only_first_bottom = false;  // Any other bottom only gives a shape.
  bool discards_bottoms = false;         // It only keeps its bottoms from being outputs of the net.
  bool subtracts = false;                // Its top is the difference of its two bottoms.
  bool reads_ids = false;                // Its first bottom has whole numbers, such as tokens.
  bool makes_ids = false;                // It may turn any numbers into such ids.
  bool reads_mixed_labels = false;       // It accepts the labels of mixup and CutMix.
  bool is_recurrent = false;             // Its second bottom marks where sequences go on.
  bool reads_regions = false;            // Its second bottom names a sample for each region.

  // What its weights are.
  // What PyTorch calls its blobs, in order. Empty if their order is not PyTorch's.
  std::vector<const char*> blob_names{"weight", "bias", "running_mean", "running_var"};
  bool has_matrix_first = false;   // Its first blob is only ever a factor of a matrix product.
  bool is_norm = false;            // Its learned blobs are a norm's scale and bias.
  bool is_channel_affine = false;  // Outside training, it scales and shifts each channel.
  // Set if it has weights only with this setting, such as "norm_param {}".
  const char* setting_for_weights = nullptr;
  // Set if it has one top, whose channels are the rows of its first blob. Such a layer can absorb
  // an affine layer after it, for which this gives it a bias.
  void (*add_bias)(proto::LayerParameter&) = nullptr;
};

// A type that Lockstep lacks has the defaults, unless its name ends in "Loss" or "Data".
LayerTraits traits_of(const proto::LayerParameter& layer);

// Whether a top of the layer counts towards the net's loss.
bool has_loss_weight(const proto::LayerParameter& layer);

// The value of all elements of a synthetic layer's top. Nothing if they are random, or differ.
std::optional<float> constant_value(const proto::LayerParameter& layer, int top);

}  // namespace lockstep::inline layers
