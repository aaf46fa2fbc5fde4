// The channel on which a failing job tells the launcher of its fault, and both of its ends.
//
// Standard error is the only path from a rank on any host to the launcher that mpirun and srun both
// provide, and using it opens no port. So a fault travels there as a record: a control character,
// the launch's random token, and the message on one line. The launcher removes each record from the
// stream. No other output has the token, so nothing that a program prints is taken for a fault.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::inline distributed {

// The environment variable in which the launcher gives the ranks its token.
constexpr const char* kFaultToken = "LOCKSTEP_FAULT_TOKEN";

std::string make_fault_token();

std::string fault_record(std::string_view token, std::string message);

// Sends the message to the launcher. Does nothing if no launcher listens.
void send_fault_to_launcher(const std::string& message);

// Separates fault records from the rest of a job's standard error.
class FaultDecoder {
 public:
  explicit FaultDecoder(std::string_view token);

  // Takes the stream's next bytes, and returns the ordinary output among them. Bytes that may
  // belong to an unfinished record are held back until a later call.
  std::string decode(std::string_view bytes);

  // The message of the first complete record.
  const std::optional<std::string>& fault() const { return fault_; }

 private:
  std::string header_;
  std::string pending_;
  std::optional<std::string> fault_;
};

}  // namespace lockstep::inline distributed
