// The main of every test program. Under mpirun, all ranks run the same tests.
#include <glog/logging.h>

#include <boost/test/unit_test.hpp>

#include "distributed/job.h"
#include "support/devices.h"

namespace {
lockstep::ProcessGroup* all_ranks = nullptr;
}  // namespace

lockstep::ProcessGroup& lockstep::test::world() { return *all_ranks; }

int main(int argc, char** argv) {
  FLAGS_logtostderr = true;
  FLAGS_minloglevel = google::GLOG_ERROR;
  google::InitGoogleLogging(argv[0]);
  lockstep::Job job([](const std::string& message) { LOG(ERROR) << message; });
  all_ranks = &job.world();
  if (job.world().is_root()) lockstep::test::announce_devices();
  const int status = boost::unit_test::unit_test_main([] { return true; }, argc, argv);
  job.finish();
  return status;
}
