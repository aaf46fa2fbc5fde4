// Appends the bottoms of a net's HDF5Output layers to their files, after each pass.
#pragma once

#include <map>

#include "net/hdf5_output.h"
#include "net/net.h"

namespace lockstep::inline net {

class SinkWriter {
 public:
  // Unless `is_enabled`, it writes nothing.
  SinkWriter(const Net& net, bool is_enabled);

  // Writes the rows of all ranks, in the ranks' order. All ranks call this together.
  void write(const CompiledNet& program);

  // By layer. Only rank 0 has any.
  std::map<int, Hdf5Output>& files() { return files_; }

 private:
  const Net& net_;
  bool is_enabled_;
  std::map<int, Hdf5Output> files_;
};

}  // namespace lockstep::inline net
