// A library that is looked for when it is first needed, so that the programs start on machines that lack it.
#pragma once

#include <dlfcn.h>

#include <string>

#include "diagnostics/error.hpp"

namespace fedring::tensor {

/// The library is never unloaded. The constructor and `find` throw InputError.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* file) : handle_(::dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw InputError(::dlerror());
  }

  template <class Function>
  Function* find(const char* name) const {
    void* address = ::dlsym(handle_, name);
    if (address == nullptr) throw InputError(std::string(::dlerror()) + ", so it is too old");
    return reinterpret_cast<Function*>(address);
  }

 private:
  void* handle_;
};

}  // namespace fedring::tensor

/// Declares a member with the type and the address of a function, in a struct that has a `library`. The name
/// goes through a second macro, since CUDA's header maps many names to versioned ones.
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name that is declared.
#define FEDRING_IMPORT(member, function) \
  decltype(&(function)) member = library.find<decltype(function)>(FEDRING_NAME_OF(function))
// NOLINTEND(bugprone-macro-parentheses)
#define FEDRING_NAME_OF(function) #function
