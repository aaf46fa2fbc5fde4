// The owner of one of the HDF5 library's identifiers.
#pragma once

#include <hdf5.h>

#include <utility>

namespace lockstep::inline formats {

class Hdf5Id {
 public:
  explicit Hdf5Id(hid_t id) : id_(id) {}
  Hdf5Id(const Hdf5Id&) = delete;
  Hdf5Id& operator=(const Hdf5Id&) = delete;
  ~Hdf5Id() {
    if (id_ > 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, 0); }

 private:
  hid_t id_;
};

}  // namespace lockstep::inline formats
