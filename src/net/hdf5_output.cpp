#include "net/hdf5_output.h"

#include <glog/logging.h>

#include "core/error.h"
#include "io/file.h"
#include "io/move_aside.h"

namespace lockstep::inline net {
namespace {

namespace fs = std::filesystem;

enum class RowsHeld { Others, Exactly, AndMore };

RowsHeld rows_held(const std::string& path, const Hdf5Output::Extent& extent) {
  try {
    const Hdf5File file(path);
    bool has_more = false;
    for (const proto::CarriedState::Dataset& dataset : extent) {
      const Shape shape = file.shape(dataset.name());
      if (shape.rank() == 0 || shape[0] < dataset.rows()) return RowsHeld::Others;
      std::vector<float> row(shape.count(1));
      std::uint32_t checksum = 0;
      for (Index i = 0; i < dataset.rows(); ++i) {
        file.read_row(dataset.name(), i, row.data());
        checksum = extend_checksum(checksum, row);
      }
      if (checksum != dataset.checksum()) return RowsHeld::Others;
      has_more |= shape[0] > dataset.rows();
    }
    return has_more ? RowsHeld::AndMore : RowsHeld::Exactly;
  } catch (const Error&) {
    return RowsHeld::Others;
  }
}

// Returns whether one of the archive's files starts with these rows.
bool copy_back_rows(const fs::path& archive, const fs::path& path,
                    const Hdf5Output::Extent& extent) {
  for (const fs::path& folder : archived_folders(archive)) {
    if (rows_held(folder / path.filename(), extent) == RowsHeld::Others) continue;
    if (std::error_code error; !fs::copy_file(folder / path.filename(), path, error))
      fail("cannot write {}: {}. Make room there.", path.string(), error.message());
    return true;
  }
  return false;
}

}  // namespace

void Hdf5Output::append(const std::string& dataset, const Tensor& rows) {
  if (!file_) open();
  file_->append(dataset, rows);
  const auto known = std::ranges::find(extent_, dataset, &proto::CarriedState::Dataset::name);
  proto::CarriedState::Dataset& own = known != extent_.end() ? *known : *extent_.Add();
  own.set_name(dataset);
  own.set_rows(own.rows() + rows.shape[0]);
  own.set_checksum(extend_checksum(own.checksum(), rows.values));
}

void Hdf5Output::seek(const Extent& extent) {
  file_.reset();
  extent_ = extent;
}

// Rows past the extent may be those of another run, so the file that has them is kept whole.
void Hdf5Output::open() {
  prepare_to_write(path_);
  const std::string archive = path_ + ".earlier";
  if (extent_.empty() || rows_held(path_, extent_) != RowsHeld::Exactly) {
    if (fs::is_regular_file(path_)) move_aside({path_}, archive);
    if (!extent_.empty() && !copy_back_rows(archive, path_, extent_)) {
      LOG(WARNING) << path_
                   << " with the rows from before the snapshot is gone, so it starts anew.";
      extent_.Clear();
    }
  }
  file_.emplace(Hdf5File::Growing{.path = path_, .exists = !extent_.empty()});
  for (const proto::CarriedState::Dataset& dataset : extent_)
    file_->truncate(dataset.name(), dataset.rows());
}

}  // namespace lockstep::inline net
