#include "formats/hdf5_image.h"

#include <hdf5.h>

#include <algorithm>
#include <limits>
#include <memory>

namespace lockstep::inline formats {

// An open file of HDF5's virtual file layer, and the functions that the library calls on it.
struct Hdf5Image::Driver : H5FD_t {
  static Hdf5Image& image_of(const H5FD_t* file) {
    return *static_cast<const Driver*>(file)->image;
  }

  static H5FD_t* open(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*most*/) {
    auto file = std::make_unique<Driver>();
    file->image = *static_cast<Hdf5Image* const*>(H5Pget_driver_info(access));
    return file.release();
  }

  static herr_t close(H5FD_t* file) {
    const std::unique_ptr<Driver> owned(static_cast<Driver*>(file));
    return 0;
  }

  // These features give a file the same layout as the library's own drivers do.
  static herr_t query(const H5FD_t* /*file*/, unsigned long* features) {
    *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA;
    return 0;
  }

  static haddr_t end(const H5FD_t* file, H5FD_mem_t /*kind*/) { return image_of(file).size_; }

  static herr_t set_end(H5FD_t* file, H5FD_mem_t /*kind*/, haddr_t address) {
    image_of(file).size_ = static_cast<Index>(address);
    return 0;
  }

  static herr_t read(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t address,
                     std::size_t count, void* bytes) {
    image_of(file).read(static_cast<Index>(address), {static_cast<char*>(bytes), count});
    return 0;
  }

  static herr_t write(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t address,
                      std::size_t count, const void* bytes) {
    image_of(file).write(static_cast<Index>(address), {static_cast<const char*>(bytes), count});
    return 0;
  }

  static hid_t id() {
    static hid_t registered = H5I_INVALID_HID;
    if (H5Iget_type(registered) == H5I_VFL) return registered;
    const H5FD_class_t functions{
#ifdef H5FD_CLASS_VERSION
        .version = H5FD_CLASS_VERSION,
        .value = H5_VFD_RESERVED,  // The first number that is left to applications.
#endif
        .name = "lockstep_image",
        .maxaddr = std::numeric_limits<Index>::max(),
        .fc_degree = H5F_CLOSE_WEAK,
        .fapl_size = sizeof(void*),
        .open = open,
        .close = close,
        .query = query,
        .get_eoa = end,
        .set_eoa = set_end,
        .get_eof = end,
        .read = read,
        .write = write,
        .fl_map = H5FD_FLMAP_DICHOTOMY};
    return registered = H5FDregister(&functions);
  }

  Hdf5Image* image;
};

void Hdf5Image::attach_to(hid_t access) {
  Hdf5Image* const self = this;
  H5Pset_driver(access, Driver::id(), &self);
}

void Hdf5Image::read(Index offset, std::span<char> bytes) const {
  for (Index count = 0; !bytes.empty(); offset += count, bytes = bytes.subspan(count)) {
    count = std::min(std::ssize(bytes), kPageBytes - offset % kPageBytes);
    if (const auto page = pages_.find(offset / kPageBytes); page != pages_.end()) {
      std::copy_n(&page->second[offset % kPageBytes], count, bytes.begin());
    } else {
      std::fill_n(bytes.begin(), count, 0);
    }
  }
}

void Hdf5Image::write(Index offset, std::span<const char> bytes) {
  for (Index count = 0; !bytes.empty(); offset += count, bytes = bytes.subspan(count)) {
    count = std::min(std::ssize(bytes), kPageBytes - offset % kPageBytes);
    std::copy_n(bytes.begin(), count, &pages_[offset / kPageBytes][offset % kPageBytes]);
  }
}

void Hdf5Image::append_to(AtomicFile& file) const {
  const auto append_own = [&](Index first, Index end) {
    std::string bytes(end - first, '\0');
    read(first, bytes);
    file.append(bytes);
  };
  Index done = 0;
  for (const auto& [offset, bytes] : borrowed_) {
    append_own(done, offset);
    file.append(bytes);
    done = offset + std::ssize(bytes);
  }
  append_own(done, size_);
}

}  // namespace lockstep::inline formats
