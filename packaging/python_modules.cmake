# The extension module for every supported Python, from the headers in the bundle. nanobind keeps to the stable ABI
# from 3.12 on. An import takes the file with the interpreter's own suffix if there is one, and else the stable one.

foreach(minor 10 11 12)
  set(module _core_3${minor})
  add_library(${module} MODULE ${sources} ${NB_DIR}/src/nb_combined.cpp)
  target_include_directories(${module} SYSTEM PRIVATE
    ${FEDRING_BUNDLE}/include/python3.${minor} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_compile_definitions(${module} PRIVATE NB_COMPACT_ASSERTIONS)
  target_compile_options(${module} PRIVATE -Os -fno-strict-aliasing -fvisibility=hidden)
  target_link_libraries(${module} PRIVATE fedring_core)
  set_target_properties(${module} PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .cpython-3${minor}-x86_64-linux-gnu.so)
  list(APPEND python_modules ${module})
endforeach()
set_source_files_properties(${NB_DIR}/src/nb_combined.cpp PROPERTIES COMPILE_OPTIONS -w)

target_compile_definitions(_core_312 PRIVATE Py_LIMITED_API=0x030C0000)
set_target_properties(_core_312 PROPERTIES SUFFIX .abi3.so)
