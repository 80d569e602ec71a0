execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "The Python module needs nanobind:\n  ${Python_EXECUTABLE} -m pip install nanobind\n")
endif()
find_package(nanobind CONFIG REQUIRED)

set(sources arrays.cpp core.cpp statistics.cpp tables.cpp)
if(FEDRING_BUNDLE)
  include(${PROJECT_SOURCE_DIR}/packaging/python_modules.cmake)
  return(PROPAGATE python_modules)
endif()

nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)
target_compile_options(nanobind-static PRIVATE -w) # Its sources are not held to this project's warnings.
target_link_libraries(_core PRIVATE fedring_core)
set(python_modules _core PARENT_SCOPE)

# With this folder of the build on PYTHONPATH, the package is used in place.
set(package ${CMAKE_CURRENT_BINARY_DIR}/fedring)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fedring
  fedring/*.py fedring/_redis fedring/_torch fedring/_track)
foreach(name IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fedring/${name} ${package}/${name} SYMBOLIC)
endforeach()
