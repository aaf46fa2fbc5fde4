// The value of --set_layer: `BN: bn_param { frozen: false }; data: data_param { batch_size: 8 }`.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/net_file.h"

namespace lockstep::inline formats {

class LayerChanges {
 public:
  explicit LayerChanges(std::string_view text = "");

  // Lays each change over the layers that have its name or type.
  NetDescription applied_to(NetDescription net) const;
  // Throws Error for a change that is for no layer of these nets.
  void check_against(const std::vector<NetDescription>& nets) const;

  bool empty() const { return changes_.empty(); }

 private:
  struct Change {
    bool is_for(const LayerDescription& layer) const {
      return layer.config.name() == selector || layer.config.type() == selector;
    }

    std::string selector;
    proto::LayerParameter fields;
  };

  void add(std::string_view text);

  std::vector<Change> changes_;
};

}  // namespace lockstep::inline formats
