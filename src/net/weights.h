// Loads a net's weights from a file, and saves them to one.
#pragma once

#include <string>
#include <vector>

#include "formats/snapshot_contents.h"
#include "net/net.h"

namespace lockstep::inline net {

// The names of layers that have blobs.
struct LoadedLayers {
  std::vector<std::string> loaded;
  std::vector<std::string> missing;  // The net has them, but the file does not.
  std::vector<std::string> unused;   // The file has them, but no net does.
};

// Layers match by name. The nets after the first load only the layers that they do not share. If
// the file gives the first net's classifier, that net's labels follow the file's class names.
// Throws Error, and changes nothing, if a matching layer has other blobs or if no layer matches.
LoadedLayers load_weights(const std::string& path, const std::vector<Net*>& nets);

// From now on, `net` uses the weights of `owner`'s layers of the same names. If those include the
// classifier, `net` also takes the labels of `owner`'s classes.
void share_weights(Net& net, const Net& owner);

// Reads no value yet, so the net must outlive the result. Reading a weight that is not finite
// throws Error. `with_gradients` adds what the gradient arena holds.
NamedWeights named_weights(const Net& net, bool with_gradients = false);

// Takes out the values of the parameters for which `is_left_out` holds. Only safetensors can be
// written of the rest.
void leave_out(NamedWeights& weights, const Net& net,
               const std::function<bool(const Parameter&)>& is_left_out);

// The host memory that the net's tensors need on their way to or from a file, in pieces.
Index streaming_bytes(const Net& net);

// Writes safetensors or HDF5 if the extension names one of them, and otherwise a .caffemodel.
// Throws Error for the extension of a format that Lockstep does not write.
void save_weights(const std::string& path, const Net& net);
void save_hdf5_weights(const std::string& path, const Net& net);

// Throws Error unless the file is the same on all ranks.
void require_same_weights(ProcessGroup& world, const std::string& path);

}  // namespace lockstep::inline net
