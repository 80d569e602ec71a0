# The libraries that the programs need. A missing one is named with its Debian package.

set(missing_packages)

macro(fedring_require debian_package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

macro(fedring_require_module debian_package name module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

# KIND is that of a find_KIND command.
macro(fedring_require_file debian_package kind variable)
  cmake_language(CALL find_${kind} ${variable} ${ARGN})
  if(NOT ${variable})
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
if(FEDRING_BUNDLE)
  set(OPENSSL_USE_STATIC_LIBS ON) # A shared one would bind to the symbols of whichever Python has loaded.
endif()
cmake_host_system_information(RESULT release QUERY DISTRIB_VERSION_CODENAME)
if(release STREQUAL bookworm)
  fedring_require(libboost1.81-dev Boost 1.81 CONFIG)
else()
  fedring_require(libboost-dev Boost 1.81 CONFIG)
endif()
fedring_require(libcli11-dev CLI11)
fedring_require(libfmt-dev fmt)
fedring_require(libhwy-dev hwy)
fedring_require(libssl-dev OpenSSL)
fedring_require(nlohmann-json3-dev nlohmann_json 3.11)
fedring_require(zlib1g-dev ZLIB)

fedring_require_file(libpaho-mqtt-dev library FEDRING_PAHO paho-mqtt3a) # Without TLS, which fedring does itself.
fedring_require_file(libutfcpp-dev path FEDRING_UTF8_HEADERS utf8.h PATH_SUFFIXES utf8cpp)
fedring_require_file(libjs-chart.js file FEDRING_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js)

fedring_require(pkg-config PkgConfig)
fedring_require_module(libopenblas-dev openblas openblas)
if(FEDRING_BUNDLE AND openblas_FOUND) # The shared one has LAPACK too, and needs Fortran's runtime.
  set_target_properties(PkgConfig::openblas PROPERTIES INTERFACE_LINK_LIBRARIES ${openblas_LIBDIR}/libopenblas.a)
endif()
fedring_require_module(libutf8proc-dev utf8proc libutf8proc)
fedring_require_module(libxxhash-dev xxhash libxxhash)

if(FEDRING_PYTHON)
  fedring_require(python3-dev Python 3.10 COMPONENTS Interpreter Development.Module)
endif()

if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "fedring needs libraries that this system lacks. On Debian:\n  sudo apt-get install ${names}\n")
endif()

# Only the toolkit's compiler and headers are used. The driver and NCCL are looked for at run time.
if(FEDRING_CUDA)
  find_program(FEDRING_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(FEDRING_CUDA AND FEDRING_NVCC)
  cmake_path(GET FEDRING_NVCC PARENT_PATH nvcc_folder)
  find_path(FEDRING_CUDA_HEADERS cuda.h HINTS ${nvcc_folder}/../include)
  find_path(FEDRING_NCCL_HEADERS nccl.h HINTS ${nvcc_folder}/../include)
endif()
if(FEDRING_CUDA AND FEDRING_CUDA_HEADERS AND FEDRING_NCCL_HEADERS)
  add_library(fedring_cuda_headers INTERFACE)
  target_include_directories(fedring_cuda_headers SYSTEM INTERFACE ${FEDRING_CUDA_HEADERS} ${FEDRING_NCCL_HEADERS})
elseif(FEDRING_CUDA)
  message(NOTICE "Building for CPUs only: GPUs need nvcc, cuda.h and nccl.h.")
endif()
