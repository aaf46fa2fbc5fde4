// An owner for a C library's handle.
#pragma once

#include <memory>
#include <type_traits>

namespace lockstep::inline core {

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};

// For example Handle<cudaStream_t, cudaStreamDestroy>.
template <class Pointer, auto Release>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Releaser<Release>>;

// Stands for the `T* result` argument of the call that creates a handle, and gives the result to
// its owner when that statement ends.
template <class Owner>
class OutPointer {
 public:
  explicit OutPointer(Owner& owner) : owner_(owner) {}
  OutPointer(const OutPointer&) = delete;
  OutPointer& operator=(const OutPointer&) = delete;
  ~OutPointer() { owner_.reset(handle_); }

  operator typename Owner::pointer *() { return &handle_; }

 private:
  Owner& owner_;
  typename Owner::pointer handle_ = nullptr;
};

// The base of an interface whose objects are owned in one place and passed by reference.
class AbstractBase {
 public:
  AbstractBase() = default;
  AbstractBase(const AbstractBase&) = delete;
  AbstractBase& operator=(const AbstractBase&) = delete;
  virtual ~AbstractBase() = default;
};

}  // namespace lockstep::inline core
