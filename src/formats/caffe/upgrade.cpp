#include "formats/caffe/upgrade.h"

#include <cctype>
#include <map>

#include "core/error.h"
#include "core/text.h"

namespace lockstep::inline formats {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::TextFormat;
using Names = std::map<std::string, std::string>;

std::string renamed(const Names& names, const std::string& name) {
  const auto found = names.find(name);
  return found != names.end() ? found->second : name;
}

std::vector<const FieldDescriptor*> fields_set_in(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// Goes through text, since the two fields' types only have names in common.
void copy_field(const Message& from, const FieldDescriptor* field, Message& to,
                const std::string& name) {
  const int count = field->is_repeated() ? from.GetReflection()->FieldSize(from, field) : 1;
  for (int i = 0; i < count; ++i) {
    std::string value;
    TextFormat::PrintFieldValueToString(from, field, field->is_repeated() ? i : -1, &value);
    if (field->message_type() != nullptr) value = fmt::format("{{ {} }}", value);
    if (to.GetDescriptor()->FindFieldByName(name) == nullptr ||
        !TextFormat::MergeFromString(fmt::format("{}: {}", name, value), &to)) {
      fail("a layer of this type has no {}. Remove it.", field->name());
    }
  }
}

// From a type's name in lower case, with underscores.
std::string modern_type(const std::string& old) {
  static const Names kIrregular{{"absval", "AbsVal"},
                                {"argmax", "ArgMax"},
                                {"bnll", "BNLL"},
                                {"conv", "Convolution"},
                                {"hdf5_data", "HDF5Data"},
                                {"hdf5_output", "HDF5Output"},
                                {"images", "ImageData"},
                                {"innerproduct", "InnerProduct"},
                                {"lrn", "LRN"},
                                {"mvn", "MVN"},
                                {"pool", "Pooling"},
                                {"relu", "ReLU"},
                                {"softmax_loss", "SoftmaxWithLoss"},
                                {"tanh", "TanH"}};
  if (kIrregular.contains(old)) return kIrregular.at(old);
  std::string type;
  for (unsigned char before = '_'; const unsigned char letter : old) {
    if (letter != '_') type += static_cast<char>(before == '_' ? std::toupper(letter) : letter);
    before = letter;
  }
  return type;
}

proto::ParamSpec& spec_of(proto::LayerParameter& layer, int blob) {
  while (layer.param_size() <= blob) layer.add_param();
  return *layer.mutable_param(blob);
}

void take_multipliers(const auto& old, proto::LayerParameter& layer) {
  for (int i = 0; i < old.blobs_lr_size(); ++i) spec_of(layer, i).set_lr_mult(old.blobs_lr(i));
  for (int i = 0; i < old.weight_decay_size(); ++i)
    spec_of(layer, i).set_decay_mult(old.weight_decay(i));
}

// V0 has the settings of all types in one flat list.
void take_v0(const proto::V0LayerParameter& old, proto::LayerParameter& layer) {
  static const Names kBlocks{{"conv", "convolution"},           {"pool", "pooling"},
                             {"innerproduct", "inner_product"}, {"images", "image_data"},
                             {"im2col", "convolution"},         {"padding", "convolution"}};
  static const Names kTransform{{"scale", "scale"},
                                {"meanfile", "mean_file"},
                                {"cropsize", "crop_size"},
                                {"mirror", "mirror"}};
  static const Names kFields{{"biasterm", "bias_term"},
                             {"kernelsize", "kernel_size"},
                             {"batchsize", "batch_size"},
                             {"shuffle_images", "shuffle"}};
  layer.set_type(modern_type(old.type()));
  take_multipliers(old, layer);
  const auto* block =
      layer.GetDescriptor()->FindFieldByName(renamed(kBlocks, old.type()) + "_param");
  for (const FieldDescriptor* field : fields_set_in(old)) {
    const std::string name(field->name());
    if (name == "type" || name == "blobs_lr" || name == "weight_decay") continue;
    if (kTransform.contains(name)) {
      copy_field(old, field, *layer.mutable_transform_param(), kTransform.at(name));
    } else if (block == nullptr || layer.GetDescriptor()->FindFieldByName(name) != nullptr) {
      copy_field(old, field, layer, name);
    } else {
      copy_field(old, field, *layer.GetReflection()->MutableMessage(&layer, block),
                 name.starts_with("det_") ? name.substr(4) : renamed(kFields, name));
    }
  }
}

proto::LayerParameter upgraded(proto::V1LayerParameter old) {
  proto::LayerParameter layer;
  if (old.has_layer()) {
    take_v0(old.layer(), layer);
  } else {
    layer.set_type(modern_type(lower_case(proto::V1LayerParameter::LayerType_Name(old.type()))));
  }
  take_multipliers(old, layer);
  for (int i = 0; i < old.param_size(); ++i) spec_of(layer, i).set_name(old.param(i));
  for (int i = 0; i < old.blob_share_mode_size(); ++i) {
    spec_of(layer, i).set_share_mode(
        static_cast<proto::ParamSpec::DimCheckMode>(old.blob_share_mode(i)));
  }
  for (const char* done :
       {"layer", "type", "blobs_lr", "weight_decay", "param", "blob_share_mode"}) {
    old.GetReflection()->ClearField(&old, old.GetDescriptor()->FindFieldByName(done));
  }
  for (const FieldDescriptor* field : fields_set_in(old))
    copy_field(old, field, layer, std::string(field->name()));
  return layer;
}

// V0 pads in a layer of its own, which becomes a setting of its readers.
void absorb_padding(std::vector<LayerDescription>& layers) {
  std::map<std::string, proto::LayerParameter> padded;  // By top.
  for (LayerDescription& layer : layers) {
    proto::LayerParameter& config = layer.config;
    if (const auto padding = config.bottom().empty() ? padded.end() : padded.find(config.bottom(0));
        padding != padded.end()) {
      const auto& pad = padding->second.convolution_param().pad();
      if (config.type() == "Convolution") {
        *config.mutable_convolution_param()->mutable_pad() = pad;
      } else if (config.type() == "Pooling") {
        *config.mutable_pooling_param()->mutable_pad() = pad;
      } else {
        fail("{}: only a convolution or a pooling can follow a padding layer.", layer.place());
      }
      config.set_bottom(0, padding->second.bottom(0));
    }
    if (config.type() != "Padding") continue;
    if (config.bottom_size() != 1 || config.top_size() != 1)
      fail("{}: give it one bottom and one top.", layer.place());
    padded[config.top(0)] = config;
  }
  std::erase_if(layers,
                [](const LayerDescription& layer) { return layer.config.type() == "Padding"; });
}

}  // namespace

std::vector<LayerDescription> upgrade_layers(const proto::NetParameter& net,
                                             const FieldLocations& locations) {
  std::vector<LayerDescription> layers;
  for (int i = 0; i < net.layers_size(); ++i) {
    const std::string line = locations.of("layers", i);
    layers.push_back({at(line, [&] { return upgraded(net.layers(i)); }), line});
  }
  absorb_padding(layers);
  return layers;
}

void upgrade_transform(proto::LayerParameter& layer) {
  proto::TransformationParameter moved;
  const auto take = [&](auto& old) {
    if (old.has_scale()) moved.set_scale(old.scale());
    if (old.has_mean_file()) moved.set_mean_file(old.mean_file());
    if (old.has_crop_size()) moved.set_crop_size(old.crop_size());
    if (old.has_mirror()) moved.set_mirror(old.mirror());
    old.clear_scale();
    old.clear_mean_file();
    old.clear_crop_size();
    old.clear_mirror();
  };
  if (layer.has_data_param()) take(*layer.mutable_data_param());
  if (layer.has_image_data_param()) take(*layer.mutable_image_data_param());
  if (layer.has_video_data_param()) take(*layer.mutable_video_data_param());
  if (layer.has_window_data_param()) take(*layer.mutable_window_data_param());
  if (moved.ByteSizeLong() == 0) return;
  moved.MergeFrom(layer.transform_param());
  *layer.mutable_transform_param() = std::move(moved);
}

Precision upgrade_precision(const proto::NetParameter& net) {
  const std::array types{net.default_forward_type(), net.default_backward_type(),
                         net.default_forward_math(), net.default_backward_math()};
  if (std::ranges::count(types, proto::FLOAT16) > 0) return Precision::Fp16;
  const bool names_math = net.has_default_forward_math() || net.has_default_backward_math();
  return names_math || std::ranges::count(types, proto::DOUBLE) > 0 ? Precision::Fp32
                                                                    : Precision::Tf32;
}

}  // namespace lockstep::inline formats
