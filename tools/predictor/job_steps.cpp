#include "predictor/job_steps.h"

#include <glog/logging.h>

#include "core/error.h"
#include "distributed/memory_share.h"
#include "predictor/migration.h"
#include "predictor/verification.h"

namespace lockstep::predictor {

Context make_job_context(ProcessGroup& world, DeviceRequest request, bool binds_world) {
  request.binds_world = binds_world;
  Context context(world, request);
  if (context.gpu) return context;
  const MemoryHeadroom share =
      spare_host_memory(world, {.threads = context.cpu_threads + context.loader_threads});
  context.memory_bytes = std::clamp<Index>(share.bytes, 0, context.memory_bytes);
  return context;
}

std::vector<Index> open_folder(ProcessGroup& readers, OutputFolder& folder, InputReader& reader,
                               int threads) {
  if (readers.is_root() && folder.claim() < kFolderFormat)
    migrate_markers(folder, reader.dataset(), threads);
  readers.barrier();  // The others wait for the folder.
  if (!readers.is_root()) folder.join();
  const std::set<Index> current = find_current_parts(readers, folder, reader, threads);
  std::vector<Index> left;
  if (readers.is_root()) {
    left = folder.keep_only(current);
    LOG(INFO) << fmt::format("{} of {} to do, in {}", left.size(), counted(folder.parts(), "part"),
                             folder.path().string());
  }
  readers.barrier();  // The others wait for the backup.
  return left;
}

Stats finish_folder(const OutputFolder& folder, Index computed) {
  const bool has_answers = folder.format().has_answers();
  const Stats total = folder.finish();
  LOG(INFO) << fmt::format("{} has {} in {}: {} computed, and {} kept", folder.path().string(),
                           counted(total.rows, has_answers ? "answer" : "row"),
                           counted(folder.parts(), "part"), computed, total.rows - computed);
  LOG_IF(WARNING, total.failed > 0)
      << fmt::format("{} could not be {}. {} lists them.", counted(total.failed, "input"),
                     has_answers ? "answered" : "read", folder.failures().string());
  return total;
}

}  // namespace lockstep::predictor
