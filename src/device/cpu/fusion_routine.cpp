#include "device/cpu/fusion_routine.h"

#include <algorithm>

#include "device/cpu/block_epilogue.h"
#include "device/cpu/method_routine.h"
#include "device/cpu/parallel_region.h"
#include "device/cpu/simd/tiles.h"
#include "device/device.h"

namespace lockstep::cpu {
namespace {

// A tile program with scratch memory for each share.
class SharedProgram {
 public:
  SharedProgram(const Fusion& fusion, int shares, int width)
      : program_(fusion),
        shares_(shares),
        run_(with_width(width, []<int Width>() -> TileRunner* { return run_tiles<Width>; })) {}

  const TileProgram& program() const { return program_; }
  int shares() const { return shares_; }
  Index scratch_bytes() const { return shares_ * share_bytes(); }

  void use_scratch(void* scratch) { scratch_ = static_cast<std::byte*>(scratch); }
  // Other routines use the same memory between two runs.
  void forget(int share) const { state(share).columns = 0; }

  void run(int share, const TileRange& range, double* totals = nullptr) const {
    run_(program_, range, state(share), totals);
  }

 private:
  Index share_bytes() const {
    return round_up(Index{sizeof(TileState)} + program_.buffer_floats * Index{sizeof(float)},
                    shares_ > 1 ? kOwnWorkspaceBytes : kAlignment);
  }

  TileState& state(int share) const {
    return *reinterpret_cast<TileState*>(scratch_ + share * share_bytes());
  }

  TileProgram program_;
  int shares_;
  TileRunner* run_;
  std::byte* scratch_ = nullptr;
};

// A job is one strip of one group, and is cut into chunks of rows. Each share takes a range of all
// chunks. It finishes the totals of the jobs that it has whole, and leaves its part of the others,
// which are at most its first and its last.
class FusionRoutine final : public HostRoutine {
 public:
  FusionRoutine(const Fusion& fusion, int threads, int width)
      : shared_(fusion, fusion.count() < kLeastElementsForThreads ? 1 : threads, width),
        strips_(divide_up(fusion.columns(), program().strip)),
        jobs_(fusion.count(1 + fusion.row_axes) * strips_),
        planes_(fusion.count(2) / fusion.count(1 + fusion.row_axes)),
        // Any number of shares then sums the same floats, and only the order of doubles differs.
        chunk_rows_(program().rows_of_tile(program().strip) *
                    (program().totals.empty() ? 1 : kFloatRun)),
        chunks_of_plane_(divide_up(fusion.extents[1], chunk_rows_)) {}

  Index workspace_bytes() const override {
    return shared_.scratch_bytes() + 2 * shared_.shares() * totals_size() * Index{sizeof(double)};
  }

  void start() override {
    shared_.use_scratch(workspace());
    parallel_shares(shared_.shares(), [this](int share) { run_share(share); });
    if (!program().totals.empty()) finish_shared_jobs();
  }

 private:
  const TileProgram& program() const { return shared_.program(); }
  Index chunks_of_job() const { return planes_ * chunks_of_plane_; }
  Index totals_size() const { return std::ssize(program().totals) * program().strip; }

  Span columns_of(Index job) const {
    const Index first = job % strips_ * program().strip;
    return {first, std::min(first + program().strip, program().fusion.columns())};
  }

  // Calls `visit(job, chunks, totals)` for each of the share's jobs.
  template <class Visit>
  void for_each_job(int share, const Visit& visit) const {
    const Part mine(jobs_ * chunks_of_job(), share, shared_.shares());
    auto* const totals =
        reinterpret_cast<double*>(static_cast<std::byte*>(workspace()) + shared_.scratch_bytes());
    for (Index first = mine.first; first < mine.end;) {
      const Index job = first / chunks_of_job();
      const Index start = job * chunks_of_job();
      const Index end = std::min(mine.end, start + chunks_of_job());
      visit(job, Span{first - start, end - start},
            totals + (2 * share + (first == mine.first ? 0 : 1)) * totals_size());
      first = end;
    }
  }

  void run_share(int share) const {
    shared_.forget(share);
    for_each_job(share, [&](Index job, Span chunks, double* totals) {
      for_each_total([&]<class Combination>(Combination, Index first, int /*array*/) {
        std::fill_n(totals + first, program().strip, Combination::kIdentity);
      });
      for (Index chunk = chunks.first; chunk < chunks.end;) {
        const Index plane = chunk / chunks_of_plane_;
        const Index start = plane * chunks_of_plane_;
        const Index end = std::min(chunks.end, start + chunks_of_plane_);
        const Span rows{(chunk - start) * chunk_rows_,
                        std::min((end - start) * chunk_rows_, program().fusion.extents[1])};
        shared_.run(share, {job / strips_ * planes_ + plane, rows, columns_of(job)}, totals);
        chunk = end;
      }
      if (chunks.end - chunks.first == chunks_of_job()) store_totals(job, totals);
    });
  }

  void finish_shared_jobs() const {
    double* whole = nullptr;
    for (int share = 0; share < shared_.shares(); ++share) {
      for_each_job(share, [&](Index job, Span chunks, double* part) {
        if (chunks.first == 0) {
          whole = part;
          return;
        }
        for_each_total([&]<class Combination>(Combination, Index first, int /*array*/) {
          for (Index i = first; i < first + program().strip; ++i)
            whole[i] = Combination::combine(whole[i], part[i]);
        });
        if (chunks.end == chunks_of_job()) store_totals(job, whole);
      });
    }
  }

  void store_totals(Index job, const double* totals) const {
    const Fusion& fusion = program().fusion;
    const Span columns = columns_of(job);
    for_each_total([&](auto /*combination*/, Index first, int array) {
      const auto& [start, strides] = fusion.arrays[array];
      float* const results = start.floats() + fusion.offset(array, job / strips_ * planes_);
      for (Index column = columns.first; column < columns.end; ++column)
        results[column * strides[0]] = static_cast<float>(totals[first + column - columns.first]);
    });
  }

  // Calls `visit(combination, first, array)`, where the total's doubles start at `first`.
  template <class Visit>
  void for_each_total(const Visit& visit) const {
    Index first = 0;
    for (const auto& [slot, array, reduction] : program().totals) {
      reduction == Reduction::Sum ? visit(Sum(), first, array) : visit(Largest(), first, array);
      first += program().strip;
    }
  }

  SharedProgram shared_;
  Index strips_;
  Index jobs_;
  Index planes_;  // In each group.
  Index chunk_rows_;
  Index chunks_of_plane_;
};

class EpilogueRoutine final : public Routine, public BlockProducer, BlockEpilogue, HostTask {
 public:
  EpilogueRoutine(std::unique_ptr<Routine> product, const Fusion& fusion, int threads, int width)
      : product_(std::move(product)), shared_(fusion, threads, width) {
    dynamic_cast<BlockProducer&>(*product_).set_epilogue(*this);
  }

  void set_epilogue(const BlockEpilogue& epilogue) override { next_ = &epilogue; }

  Index workspace_bytes() const override {
    return shared_.scratch_bytes() + product_->workspace_bytes();
  }

  void enqueue(Stream& stream, void* workspace) override {
    shared_.use_scratch(workspace);
    stream.submit(*this);
    product_->enqueue(stream, static_cast<std::byte*>(workspace) + shared_.scratch_bytes());
  }

 private:
  void start() override {
    for (int share = 0; share < shared_.shares(); ++share) shared_.forget(share);
  }

  void finish(int share, Span rows, Span columns) const override {
    const Index height = shared_.program().fusion.extents[1];
    const Index strip = shared_.program().strip;
    for (Index column = columns.first; column < columns.end; column += strip) {
      for (Index plane = rows.first / height; plane * height < rows.end; ++plane) {
        const Index top = plane * height;
        shared_.run(share,
                    {plane,
                     {std::max<Index>(rows.first - top, 0), std::min(rows.end - top, height)},
                     {column, std::min(column + strip, columns.end)}});
      }
    }
    if (next_ != nullptr) next_->finish(share, rows, columns);
  }

  std::unique_ptr<Routine> product_;
  SharedProgram shared_;
  const BlockEpilogue* next_ = nullptr;
};

}  // namespace

std::unique_ptr<Routine> plan_fusion(const Fusion& fusion, int threads, int width) {
  return std::make_unique<FusionRoutine>(fusion, threads, width);
}

std::unique_ptr<Routine> plan_epilogue(std::unique_ptr<Routine> product, const Fusion& fusion,
                                       int threads, int width) {
  return std::make_unique<EpilogueRoutine>(std::move(product), fusion, threads, width);
}

}  // namespace lockstep::cpu
