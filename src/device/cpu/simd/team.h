// How the threads divide a pass and its workspace. Sums over threads have fixed shares, and so one
// order.
#pragma once

#include <cstddef>
#include <utility>

#include "device/cpu/parallel_region.h"
#include "device/cpu/simd/vectors.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

// Equal arrays in the workspace.
template <class T>
struct Scratch {
  T* operator[](Index number) const { return reinterpret_cast<T*>(base + first + number * step); }

  std::byte* base;
  Index first;
  Index step;
};

struct Range {
  Index end() const { return first + count; }
  Range next() const { return {end(), count}; }

  // One of `parts` ranges that cover this one, cut at multiples of `unit`.
  Range part(Index number, Index parts, Index unit = 1) const {
    const Part units(count / unit, number, parts);
    return {first + units.first * unit,
            (number + 1 == parts ? count : units.end * unit) - units.first * unit};
  }

  // Visits parts of about equal size, and at most `most`.
  template <class Visit>
  void for_each_block(Index most, const Visit& visit) const {
    const Index blocks = divide_up(count, most);
    for (Index block = 0; block < blocks; ++block) visit(part(block, blocks));
  }

  Index first;
  Index count;
};

class Team {
 public:
  Team(int threads, void* workspace)
      : threads_(threads),
        workspace_(static_cast<std::byte*>(workspace)),
        reserved_bytes_(threads > 1 ? Index{threads} * kOwnWorkspaceBytes : 0),
        taken_(reserve_each<Index>(1)) {}

  int threads() const { return threads_; }
  Index reserved_bytes() const { return reserved_bytes_; }

  template <class T = float>
  Scratch<T> reserve(Index arrays, Index count) {
    const Index step = in_lines<T>(count);
    reserved_bytes_ += arrays * step;
    return {workspace_, reserved_bytes_ - arrays * step, step};
  }

  template <class T = float>
  Scratch<T> reserve_each(Index count) {
    const Index bytes = in_lines<T>(count);
    if (threads_ == 1 || own_bytes_ + bytes > kOwnWorkspaceBytes)
      return reserve<T>(threads_, count);
    return {workspace_, std::exchange(own_bytes_, own_bytes_ + bytes), kOwnWorkspaceBytes};
  }

  // Calls `body` with the number of each thread, unless there is no workspace. On a busy machine
  // the calls may follow one another, so none may wait for another.
  template <class Body>
  void run(const Body& body) const {
    if (workspace_ == nullptr) return;
    for (int thread = 0; thread < threads_; ++thread) *taken_[thread] = 0;
    parallel_shares(threads_, body);
  }

  // Cores differ in speed from moment to moment. So, once within run(), a thread can take the
  // blocks of its own range, and then those that a few others have left. These are every `step`-th
  // of the first `owners`. It calls `visit(owner, block)`.
  template <class RangeOf, class Visit>
  void take_blocks(int thread, int owners, int step, Index most, const RangeOf& range_of,
                   const Visit& visit) const {
    constexpr int kMostHelped = 3;
    for (int helped = 0; helped <= kMostHelped && helped * step < owners; ++helped) {
      const int owner = (thread + helped * step) % owners;
      const Range range = range_of(owner);
      const Index blocks = divide_up(range.count, most);
      for (Index block;
           (block = __atomic_fetch_add(taken_[owner], 1, __ATOMIC_RELAXED)) < blocks;) {
        const Index first = block * most;
        visit(owner, Range{range.first + first, std::min(most, range.count - first)});
      }
    }
  }

  // Divides one range among all threads, and calls `visit(block)` for the blocks that this one
  // takes.
  template <class Visit>
  void take_blocks(int thread, Range all, Index most, const Visit& visit) const {
    take_blocks(
        thread, threads_, 1, most, [&](int owner) { return all.part(owner, threads_); },
        [&](int /*owner*/, Range block) { visit(block); });
  }

 private:
  template <class T>
  static Index in_lines(Index count) {
    return round_up(count * Index{sizeof(T)}, kLine * sizeof(float));
  }

  int threads_;
  std::byte* workspace_;
  Index reserved_bytes_;
  Index own_bytes_ = 0;   // That are taken of each thread's own part.
  Scratch<Index> taken_;  // How many of each thread's blocks.
};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
