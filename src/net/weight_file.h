// The blobs that a .caffemodel or safetensors files hold for the layers of a net.
#pragma once

#include <optional>
#include <set>

#include "compiler/parameter_table.h"
#include "formats/caffe/net_file.h"
#include "formats/caffe/snapshot_files.h"
#include "formats/safetensors.h"

namespace lockstep::inline net {

class WeightFile {
 public:
  explicit WeightFile(std::string path);

  const std::string& path() const { return path_; }
  // The names of the classes, by label. Empty if the file records none.
  const std::vector<std::string>& class_names() const { return class_names_; }

  // Finds the blobs of the net's layer at this index, or none if the file has no such layer. Throws
  // Error unless they fit; a shared one may be absent, and so may the base or the adapter. They can
  // be read while this object lives.
  std::vector<std::optional<StoredTensor>> open(int index, const LayerDescription& layer,
                                                const ParameterTable& parameters);
  // Throws Error if the file has weights for a layer that lacks the setting which gives it any.
  void require_settings_for_weights(const NetDescription& net,
                                    const ParameterTable& parameters) const;
  // The layers or tensors that have not been opened.
  std::vector<std::string> unread() const;

 private:
  using Blobs = std::vector<std::optional<StoredTensor>>;

  Blobs open_tensors(const LayerKey& key, const proto::LayerParameter& config,
                     const ParameterTable& parameters);
  Blobs open_caffe_layer(int index, const ParameterTable& parameters);

  std::string path_;
  std::vector<std::string> class_names_;
  std::vector<StoredLayer> layers_;
  std::map<LayerKey, std::size_t> places_;  // In `layers_`.
  std::vector<bool> is_read_;
  std::optional<Safetensors> tensors_;
  std::set<std::string> read_tensors_;
};

// The checksum of a weights file, or of all the shards that an index or a folder stands for.
std::uint32_t weights_checksum(const std::string& path);

}  // namespace lockstep::inline net
