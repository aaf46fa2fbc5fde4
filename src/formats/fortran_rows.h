// The rows of an array that a file holds in Fortran order.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "io/random_access_file.h"

namespace lockstep::inline formats {

// In Fortran order the first axis varies fastest, so a row is spread over the whole file. The file
// is a series of columns, each of which has one element of every row. A block of adjacent rows thus
// takes no more reads than one row, and each thread keeps the block that it last used.
class FortranRows {
 public:
  // The array's elements begin `start` bytes into the file.
  FortranRows(const std::string& path, Index start, Shape shape, Index element_bytes);

  // Returns the row's elements in C order, to any thread.
  std::string read(Index row) const;

 private:
  struct Block {
    Index first = 0;
    Index rows = 0;
    std::mutex loading;
    std::string columns;  // These rows' part of each column. Empty until they are loaded.
  };

  // Threads that read the same rows share a block.
  std::shared_ptr<Block> block_of(Index row) const;
  std::string read_columns(Index first, Index rows) const;

  RandomAccessFile file_;
  Index start_;
  Shape shape_;
  Index element_bytes_;
  mutable std::mutex mutex_;
  mutable std::map<std::thread::id, std::shared_ptr<Block>> blocks_;
};

}  // namespace lockstep::inline formats
