# How every target is compiled, and the helpers that the folders declare their targets with.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON) # A change inside libfedring does not link the programs again.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Most of a file's time goes into templates that its neighbours instantiate too, so a target's files are compiled
# in batches. A name in an unnamed namespace must therefore be unique in its target.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, one cache serves checkouts in different folders.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

add_compile_options(
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
  -Wno-missing-field-initializers # Designated initialisers leave out what keeps its default.
  -fopenmp-simd # Only the pragma. No OpenMP library is linked.
  -fno-semantic-interposition
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=
  -ffp-contract=off # A fused multiply-add rounds differently, so bits would depend on the processor.
  $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1048576> # GCC collects no garbage below 1 GB, and is a tenth faster.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> # GCC 12 reports std::string's own operator+.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> # The same for std::optional inside std::variant.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage> # It takes a source in a batch for a header.
  $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed> # A loop with sanitizer checks cannot be vectorised.
  $<$<BOOL:${FEDRING_WERROR}>:-Werror>)

# For sources with plain loops over every parameter. A source with options of its own is compiled alone.
set(FEDRING_VECTORISED -O3 -fno-math-errno -fno-trapping-math)

# fedring_library(NAME SOURCES ... [PUBLIC libraries] [PRIVATE libraries]) makes the target fedring_NAME.
function(fedring_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(fedring_${name} STATIC ${arg_SOURCES})
  target_include_directories(fedring_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(fedring_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

function(fedring_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PRIVATE")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_PRIVATE})
endfunction()

# fedring_command(NAME MAIN libraries...) makes a program whose own source only reads its command line.
function(fedring_command name main)
  fedring_program(${name} SOURCES ${main} PRIVATE ${ARGN} CLI11::CLI11)
  target_compile_options(${name} PRIVATE -O1) # For CLI11's sake. With -O0 its slow templates would serve the rest too.
endfunction()
