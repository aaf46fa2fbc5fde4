// Work that follows a convolution or a matrix product block by block, while each is in the cache.
#pragma once

#include "core/handle.h"
#include "kernels/skeleton.h"

namespace lockstep::cpu {

class BlockEpilogue : public AbstractBase {
 public:
  // Called once for each finished block of the result, from the share that has computed it. A row
  // is a pixel, and a column a channel. It may overwrite the block. A call costs about as much as
  // 500 elements do, and is fastest on whole rows.
  virtual void finish(int share, Span rows, Span columns) const = 0;
};

// A routine that computes a product in blocks, in at most as many shares as its device has threads.
class BlockProducer : public AbstractBase {
 public:
  // The epilogue outlives the routine's runs. It sees each block after bias, addend and ReLU.
  virtual void set_epilogue(const BlockEpilogue& epilogue) = 0;
};

}  // namespace lockstep::cpu
