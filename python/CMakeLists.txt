execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "The Python module needs nanobind:\n  ${Python_EXECUTABLE} -m pip install nanobind\n")
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS arrays.cpp core.cpp)
target_compile_options(nanobind-static PRIVATE -w) # Its sources are not held to this project's warnings.
target_link_libraries(_core PRIVATE fedring_trainer)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL) # PyTorch has its own copies of some libraries.

# With this folder of the build on PYTHONPATH, the package is used in place.
set(package ${CMAKE_CURRENT_BINARY_DIR}/fedring)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fedring fedring/*.py fedring/_torch)
foreach(name IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fedring/${name} ${package}/${name} SYMBOLIC)
endforeach()
