# libfedring, the trainer's API as one shared library that hides everything else, and its public headers.

set(public_headers diagnostics/error.hpp tensor/dtype.hpp trainer/model.hpp trainer/run.hpp)

# They go into one folder, since names such as tensor/ may mean something else in a user's project.
set(header_folder ${PROJECT_BINARY_DIR}/include/fedring)
set(umbrella "// All of fedring's C++ API. run.hpp is the place to start reading.\n#pragma once\n\n")
foreach(header IN LISTS public_headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"[a-z]+/" "#include \"fedring/" text "${text}")
  file(CONFIGURE OUTPUT ${header_folder}/${name} CONTENT "@text@" @ONLY)
  string(APPEND umbrella "#include \"fedring/${name}\"\n")
endforeach()
file(CONFIGURE OUTPUT ${header_folder}/fedring.hpp CONTENT "@umbrella@" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})

add_library(fedring_shared SHARED $<TARGET_OBJECTS:fedring_trainer>)
add_library(fedring::fedring ALIAS fedring_shared)
set_target_properties(fedring_shared PROPERTIES
  OUTPUT_NAME fedring EXPORT_NAME fedring
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_compile_features(fedring_shared INTERFACE cxx_std_20)
target_include_directories(fedring_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(fedring_shared PRIVATE fedring_uplink Threads::Threads)
target_link_options(fedring_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fedring)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(fedring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS fedring_shared EXPORT fedring)
install(EXPORT fedring NAMESPACE fedring:: FILE fedring-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/fedring-config-version.cmake DESTINATION ${package_folder})
install(DIRECTORY ${header_folder} TYPE INCLUDE)
