# libfedring, which the programs, the Python module, the tests and users' C++ programs share, and its public headers.

set(public_headers diagnostics/error.hpp tensor/dtype.hpp trainer/api/metrics.hpp trainer/api/model.hpp trainer/api/run.hpp)

# They go into one folder, since names such as tensor/ may mean something else in a user's project.
set(header_folder ${PROJECT_BINARY_DIR}/include/fedring)
set(umbrella "// All of fedring's C++ API. run.hpp is the place to start reading.\n#pragma once\n\n")
foreach(header IN LISTS public_headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"[a-z/]+/" "#include \"fedring/" text "${text}")
  file(CONFIGURE OUTPUT ${header_folder}/${name} CONTENT "@text@" @ONLY)
  string(APPEND umbrella "#include \"fedring/${name}\"\n")
endforeach()
file(CONFIGURE OUTPUT ${header_folder}/fedring.hpp CONTENT "@umbrella@" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})

set(layers diagnostics tensor cuda job table update trust roles channels nccl uplink trainer)
list(TRANSFORM layers PREPEND fedring_)
add_library(fedring_shared SHARED)
foreach(layer IN LISTS layers)
  target_sources(fedring_shared PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
if(FEDRING_BUNDLE)
  target_sources(fedring_shared PRIVATE packaging/older_libstdcxx.cpp)
endif()
add_library(fedring::fedring ALIAS fedring_shared)
set_target_properties(fedring_shared PROPERTIES
  OUTPUT_NAME fedring EXPORT_NAME fedring LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_compile_features(fedring_shared INTERFACE cxx_std_20)
target_include_directories(fedring_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(fedring_shared PRIVATE ${layers})
target_link_options(fedring_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map,-Bsymbolic-functions)

# For this project's own targets, which include the private headers too.
add_library(fedring_core INTERFACE)
target_include_directories(fedring_core INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(fedring_core INTERFACE FEDRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(fedring_core INTERFACE fedring_shared fmt::fmt Threads::Threads)
