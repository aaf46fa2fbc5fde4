// Cuts a pass of a convolution into smaller convolutions, which threads compute on their own.
#pragma once

#include <vector>

#include "device/problems.h"

namespace lockstep::cpu {

// The convolution of some samples, rows and channels. Rows are the first spatial axis. Blocks write
// separate elements, but for the terms of a weight gradient.
struct ConvolutionBlock {
  ConvolutionProblem problem;  // Its pad lies before each axis.
  std::vector<Index> pad_after;
  // The block's first element in each of the whole arrays.
  Index input_start = 0;
  Index weights_start = 0;
  Index output_start = 0;
  // A weight gradient is the sum of a term for each range of samples and rows. 0 in other passes.
  Index term = 0;
};

// Returns at most `most` blocks that cover the pass, in the order of their terms.
std::vector<ConvolutionBlock> blocks_of(const ConvolutionProblem& problem, int most);

// In elements.
struct BlockLimits {
  Index maps;    // The input and the output together, in a block of several samples.
  Index sample;  // The same, in a block of one sample.
  Index weights;
};

// Returns blocks that cover the pass, and keep to the limits as far as it can be cut. Blocks with
// the same weights follow one another, in the order of their terms. A block has whole samples or
// rows of one sample. How a sample is cut depends on neither the batch nor `maps`.
std::vector<ConvolutionBlock> blocks_within(const ConvolutionProblem& problem, BlockLimits limits);

// Whether a block's input or output lies in one piece within the whole channels-last array.
bool is_contiguous(const Shape& block, const Shape& whole);

}  // namespace lockstep::cpu
