#include "formats/hdf5.h"

#include <glog/logging.h>
#include <hdf5.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "core/error.h"
#include "core/exact_float.h"
#include "core/resource_limits.h"
#include "formats/caffe/blob.h"
#include "formats/hdf5_errors.h"
#include "formats/hdf5_id.h"
#include "formats/hdf5_image.h"
#include "formats/hdf5_sources.h"
#include "io/file.h"

namespace lockstep::inline formats {
namespace {

// Takes the lock that all HDF5 calls need, since most builds of the library are not thread-safe.
// Also stops the library from printing its errors.
std::unique_lock<std::recursive_mutex> enter_hdf5() {
  static std::recursive_mutex mutex;
  std::unique_lock lock(mutex);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return lock;
}

// Checks for space before writing. After a failed write, the library can neither repair the file
// nor close it, and crashes at exit.
void require_room_to_grow(const std::string& path, Index data_bytes) {
  constexpr Index kChunkAndIndexBytes = 48 << 10;
  const Index added = data_bytes + data_bytes / 64 + kChunkAndIndexBytes;
  std::error_code is_new;
  const auto size = static_cast<Index>(std::filesystem::file_size(path, is_new));
  if (const auto limit = file_size_limit(); limit && (is_new ? 0 : size) + added > *limit)
    fail("cannot write {}: it would grow too large. Raise ulimit -f.", path);
  if (free_disk_bytes(path).value_or(added) < added)
    fail("cannot write {}: its disk is full. Make room there, or choose another path.", path);
}

// Returns the result of `open`, which opens or creates a file with the property list `access`.
// Many cluster file systems have no flock, and the library itself forgives only ENOSYS. The first
// try has the lock all the same: it keeps us from a file that is still being written, and the
// library refuses a file that h5py has open in this process under another setting.
hid_t open_with_optional_lock(hid_t access, const auto& open) {
  const hid_t file = open();
  if (file >= 0 || Hdf5Failure().is_lock_conflict()) return file;
  H5Pset_file_locking(access, false, true);
  const hid_t unlocked = open();
  // HDF5 1.10 opens linked files, and the sources of virtual datasets, with the default list.
  if (unlocked >= 0) H5Pset_file_locking(H5P_FILE_ACCESS_DEFAULT, false, true);
  return unlocked;
}

}  // namespace

// Also serves to check a status, which is 0 on success.
Hdf5Id Hdf5File::own(hid_t id, const std::string& action) const {
  if (id < 0) fail("{}: HDF5 cannot {}: {}", path_, action, Hdf5Failure().explanation());
  return Hdf5Id(id);
}

bool is_hdf5_file(const std::string& path) {
  const auto lock = enter_hdf5();
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown) && H5Fis_hdf5(path.c_str()) > 0;
}

Hdf5File::Hdf5File(const std::string& path, Index cache_bytes) : path_(path) {
  const auto lock = enter_hdf5();
  if (std::error_code error; !std::filesystem::exists(path, error) && !error)
    fail("there is no HDF5 file {}. {}", path, path_remedy(path));
  const Hdf5Id access = own(H5Pcreate(H5P_FILE_ACCESS), "start");
  H5Pset_cache(access, 0, 2003, cache_bytes, 0.75);
  const auto open = [&] { return H5Fopen(path.c_str(), H5F_ACC_RDONLY, access); };
  file_ = own(open_with_optional_lock(access, open), "open it").release();
}

Hdf5File::Hdf5File() : image_(std::make_unique<Hdf5Image>()) {
  const auto lock = enter_hdf5();
  static std::atomic<int> made = 0;
  path_ = fmt::format("(new HDF5 file {})", ++made);
  const Hdf5Id access = own(H5Pcreate(H5P_FILE_ACCESS), "start");
  image_->attach_to(access);
  file_ = own(H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), "create it").release();
}

Hdf5File::Hdf5File(const Growing& file) : path_(file.path) {
  require_room_to_grow(path_, 0);
  const auto lock = enter_hdf5();
  const Hdf5Id access = own(H5Pcreate(H5P_FILE_ACCESS), "start");
  const auto open = [&] {
    return file.exists ? H5Fopen(path_.c_str(), H5F_ACC_RDWR, access)
                       : H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access);
  };
  file_ = own(open_with_optional_lock(access, open), "open it for writing").release();
}

Hdf5File::~Hdf5File() {
  const auto lock = enter_hdf5();
  for (const auto& [name, id] : open_datasets_) H5Dclose(id);
  H5Fclose(file_);
}

std::vector<std::string> Hdf5File::datasets() const {
  const auto lock = enter_hdf5();
  std::vector<std::string> names;
  const auto visit = [](hid_t group, const char* name, const H5L_info_t* link, void* list) {
    // An object that does not open is listed too, so that its reader learns the cause.
    const Hdf5Id opened(H5Oopen(group, name, H5P_DEFAULT));
    if (opened > 0 ? H5Iget_type(opened) == H5I_DATASET : link->type != H5L_TYPE_SOFT)
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  own(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_INC, visit, &names), "list its datasets");
  return names;
}

Hdf5Id Hdf5File::open_readable(const std::string& name, int depth) const {
  constexpr int kMostVirtualDepth = 8;
  Hdf5Id opened(H5Dopen2(file_, name.c_str(), H5P_DEFAULT));
  if (opened < 0) {
    const Hdf5Failure failure;
    const std::vector<std::string> names = datasets();
    if (std::ranges::count(names, name.substr(name.starts_with('/') ? 1 : 0)) == 0)
      fail("{} has no dataset \"{}\".{}", path_, name, suggestion(name, names));
    fail("{}: HDF5 cannot open \"{}\": {}", path_, name, failure.explanation());
  }
  const Hdf5Id layout = own(H5Dget_create_plist(opened), "describe " + name);
  at(fmt::format("{}: \"{}\"", path_, name), [&] {
    require_hdf5_filters(layout);
    require_external_files(opened);
    for (const auto& [file, source] : virtual_sources(opened)) {
      if (depth == kMostVirtualDepth)
        fail(
            "virtual datasets form a circle, or are nested too deeply. Name the files with the "
            "values.");
      Hdf5File(file).open_readable(source, depth + 1);
    }
  });
  return Hdf5Id(opened.release());
}

hid_t Hdf5File::dataset(const std::string& name) const {
  for (const auto& [known, id] : open_datasets_) {
    if (known == name) return id;
  }
  return open_datasets_.emplace_back(name, open_readable(name).release()).second;
}

Shape Hdf5File::shape(const std::string& name) const {
  const auto lock = enter_hdf5();
  const Hdf5Id space = own(H5Dget_space(dataset(name)), "describe " + name);
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = std::max(H5Sget_simple_extent_dims(space, extents.data(), nullptr), 0);
  return at(path_,
            [&] { return Shape(std::vector<Index>(extents.begin(), extents.begin() + rank)); });
}

int Hdf5File::checked_count(const std::string& name) const {
  const Index count = shape(name).count();
  if (count > kLargestMessage) fail("{}: {} claims to be {}.", path_, name, shape(name));
  at(path_, [&] { require_host_memory(count * Index{sizeof(float)}); });
  return static_cast<int>(count);
}

Tensor Hdf5File::read(const std::string& name) const {
  Tensor tensor(shape(name), std::vector<float>(checked_count(name)));
  read(name, tensor.values.data());
  return tensor;
}

void Hdf5File::read(const std::string& name, float* values) const {
  const auto lock = enter_hdf5();
  own(H5Dread(dataset(name), H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values),
      "read " + name);
}

void Hdf5File::select(const std::string& name, Index first, Index rows,
                      const auto& transfer) const {
  const Shape part = shape(name).with(0, rows);
  const std::vector<hsize_t> count(part.extents().begin(), part.extents().end());
  std::vector<hsize_t> start(count.size());
  start[0] = first;
  const Hdf5Id stored = own(H5Dget_space(dataset(name)), "describe " + name);
  const Hdf5Id wanted =
      own(H5Screate_simple(part.rank(), count.data(), nullptr), "describe " + name);
  own(H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
      "select in " + name);
  transfer(wanted, stored);
}

void Hdf5File::read_row(const std::string& name, Index row, float* values) const {
  const auto lock = enter_hdf5();
  const auto read_as = [&](hid_t type, void* destination) {
    select(name, row, 1, [&](hid_t memory, hid_t stored) {
      own(H5Dread(dataset(name), type, memory, stored, H5P_DEFAULT, destination), "read " + name);
    });
  };
  const auto read_exactly = [&]<class Integer>(hid_t type, std::vector<Integer> integers) {
    integers.resize(shape(name).count(1));
    read_as(type, integers.data());
    at('"' + name + '"', [&] { std::ranges::transform(integers, values, exact_float<Integer>); });
  };
  const Hdf5Id type = own(H5Dget_type(dataset(name)), "describe " + name);
  if (H5Tget_class(type) != H5T_INTEGER || H5Tget_size(type) <= 2) {
    read_as(H5T_NATIVE_FLOAT, values);
  } else if (H5Tget_sign(type) == H5T_SGN_NONE) {
    read_exactly(H5T_NATIVE_UINT64, std::vector<std::uint64_t>());
  } else {
    read_exactly(H5T_NATIVE_INT64, std::vector<std::int64_t>());
  }
}

void Hdf5File::append(const std::string& name, const Tensor& rows) {
  require_room_to_grow(path_, rows.shape.count() * Index{sizeof(float)});
  const auto lock = enter_hdf5();
  std::vector<hsize_t> extents(rows.shape.extents().begin(), rows.shape.extents().end());
  if (H5Lexists(file_, name.c_str(), H5P_DEFAULT) <= 0) {
    constexpr Index kChunkFloats = 1 << 12;
    const Hdf5Id layout = own(H5Pcreate(H5P_DATASET_CREATE), "start");
    extents[0] = std::max<Index>(kChunkFloats / rows.shape.count(1), 1);
    H5Pset_chunk(layout, rows.shape.rank(), extents.data());
    std::vector<hsize_t> most = extents;
    extents[0] = 0;
    most[0] = H5S_UNLIMITED;
    const Hdf5Id space =
        own(H5Screate_simple(rows.shape.rank(), extents.data(), most.data()), "start");
    own(H5Dcreate2(file_, name.c_str(), H5T_NATIVE_FLOAT, space, H5P_DEFAULT, layout, H5P_DEFAULT),
        "make " + name);
  }
  const Shape before = shape(name);
  if (before.with(0, rows.shape[0]) != rows.shape)
    fail("{} has \"{}\" of {}, which {} cannot join.", path_, name, before, rows.shape);
  extents[0] = before[0] + rows.shape[0];
  own(H5Dset_extent(dataset(name), extents.data()), "extend " + name);
  select(name, before[0], rows.shape[0], [&](hid_t memory, hid_t stored) {
    if (H5Dwrite(dataset(name), H5T_NATIVE_FLOAT, memory, stored, H5P_DEFAULT, rows.values.data()) <
            0 ||
        H5Fflush(file_, H5F_SCOPE_GLOBAL) < 0)
      fail("cannot write {}. Make room there, or choose another path.", path_);
  });
}

void Hdf5File::truncate(const std::string& name, Index rows) {
  const auto lock = enter_hdf5();
  const Shape kept = shape(name).with(0, rows);
  const std::vector<hsize_t> extents(kept.extents().begin(), kept.extents().end());
  own(H5Dset_extent(dataset(name), extents.data()), "shorten " + name);
}

std::vector<Index> Hdf5File::read_integers(const std::string& name) const {
  const auto lock = enter_hdf5();
  std::vector<Index> values(read(name).values.size());
  own(H5Dread(dataset(name), H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()),
      "read " + name);
  return values;
}

std::string Hdf5File::read_text(const std::string& name) const {
  const auto lock = enter_hdf5();
  std::array<char, 4097> text{};
  const Hdf5Id type = own(H5Tcopy(H5T_C_S1), "start");
  H5Tset_size(type, text.size());
  if (shape(name).count() != 1)
    fail("{}: {} is not one string. Check that the file is whole.", path_, name);
  own(H5Dread(dataset(name), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data()), "read " + name);
  return text.data();
}

Hdf5Id Hdf5File::declare(const std::string& name, hid_t type, const Shape& shape) {
  const std::vector<hsize_t> extents(shape.extents().begin(), shape.extents().end());
  const Hdf5Id space =
      own(H5Screate_simple(shape.rank(), extents.data(), nullptr), "describe " + name);
  const Hdf5Id links = own(H5Pcreate(H5P_LINK_CREATE), "start");
  H5Pset_create_intermediate_group(links, 1);
  const hid_t made = H5Dcreate2(file_, name.c_str(), type, space, links, H5P_DEFAULT, H5P_DEFAULT);
  if (made < 0) fail("HDF5 cannot hold \"{}\". Give each layer a name of its own.", name);
  return Hdf5Id(made);
}

void Hdf5File::create(const std::string& name, hid_t type, const Shape& shape, const void* values) {
  own(H5Dwrite(declare(name, type, shape), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values),
      "write " + name);
}

void Hdf5File::write(const std::string& name, const Tensor& tensor) {
  const auto lock = enter_hdf5();
  create(name, H5T_NATIVE_FLOAT, tensor.shape, tensor.values.data());
}

void Hdf5File::write_view(const std::string& name, const Shape& shape,
                          std::span<const float> values) {
  const auto lock = enter_hdf5();
  const Hdf5Id made = declare(name, H5T_NATIVE_FLOAT, shape);
  if (shape.count() == 0) return;
  // Writing one element makes the library allocate the whole dataset's place in the file.
  const Hdf5Id first = own(H5Dget_space(made), "describe " + name);
  const std::vector<hsize_t> origin(shape.rank());
  if (shape.rank() > 0) H5Sselect_elements(first, H5S_SELECT_SET, 1, origin.data());
  const Hdf5Id scalar = own(H5Screate(H5S_SCALAR), "start");
  const float zero = 0;
  own(H5Dwrite(made, H5T_NATIVE_FLOAT, scalar, first, H5P_DEFAULT, &zero), "write " + name);
  if (values.empty()) return;
  CHECK_EQ(std::ssize(values), shape.count());
  image_->borrow(static_cast<Index>(H5Dget_offset(made)),
                 {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void Hdf5File::write_integers(const std::string& name, const std::vector<Index>& values) {
  const auto lock = enter_hdf5();
  create(name, H5T_NATIVE_INT64, {std::ssize(values)}, values.data());
}

void Hdf5File::write_bytes(const std::string& name, std::string_view bytes) {
  const auto lock = enter_hdf5();
  create(name, H5T_NATIVE_UINT8, {std::ssize(bytes)}, bytes.data());
}

void Hdf5File::write_text(const std::string& name, const std::string& text) {
  const auto lock = enter_hdf5();
  const Hdf5Id type = own(H5Tcopy(H5T_C_S1), "start");
  H5Tset_size(type, text.size() + 1);
  create(name, type, {}, text.c_str());
}

void Hdf5File::add_group(const std::string& name) {
  const auto lock = enter_hdf5();
  own(H5Gcreate2(file_, name.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), "make " + name);
}

void Hdf5File::flush() const {
  const auto lock = enter_hdf5();
  own(H5Fflush(file_, H5F_SCOPE_GLOBAL), "finish it");
}

Index Hdf5File::size() const {
  flush();
  return image_->size();
}

// Other threads may use the library meanwhile, as a data layer does while a snapshot is written.
void Hdf5File::save(const std::string& path) const {
  flush();
  AtomicFile file(path);
  image_->append_to(file);
  file.commit();
}

}  // namespace lockstep::inline formats
