// The two files of a snapshot: the .caffemodel and the .solverstate.
#pragma once

#include <string>
#include <vector>

#include "formats/blob.h"
#include "proto/solver.pb.h"

namespace lockstep {

struct StoredLayer {
  std::string name;
  std::vector<StoredBlob> blobs;
};

// The layers that have blobs, from a file of any Caffe or fork of it.
std::vector<StoredLayer> read_caffemodel(const std::string& path);

proto::SolverState read_solverstate(const std::string& path);

void write_message(const std::string& path, const google::protobuf::Message& message);

}  // namespace lockstep
