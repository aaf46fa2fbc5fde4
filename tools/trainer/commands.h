// The commands of `trainer`, and the flags that they share.
#pragma once

#include "cluster/rank.h"
#include "proto/net.pb.h"

namespace lockstep {

void train_command(Communicator& world);
void doctor_command(Communicator& world);
void device_query_command(Communicator& world);

// `request` with --gpu or --cpu laid over it.
DeviceRequest with_device_flags(DeviceRequest request);

// --level and --stage.
proto::NetState state_from_flags();

}  // namespace lockstep
