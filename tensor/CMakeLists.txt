fedring_library(tensor
  SOURCES buckets.cpp buffer.cpp bulk_file.cpp codec.cpp file.cpp hash.cpp host.cpp kernels.cpp layout.cpp log_file.cpp
          safetensors.cpp slices.cpp strided.cpp weights.cpp
  PUBLIC fedring_diagnostics ${CMAKE_DL_LIBS}
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json PkgConfig::xxhash)
# The loops over 16-bit floats choose between two results, and are vectorised only if neither may trap.
set_source_files_properties(codec.cpp host.cpp kernels.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

if(NOT TARGET fedring_cuda_headers)
  target_sources(fedring_tensor PRIVATE cuda/absent.cpp)
  return()
endif()

# Code for each family from Turing on, and PTX that the driver compiles for later ones.
set(architectures -gencode=arch=compute_75,code=compute_75)
foreach(family 75 80 90)
  list(APPEND architectures -gencode=arch=compute_${family},code=sm_${family})
endforeach()
set(image ${CMAKE_CURRENT_BINARY_DIR}/fedring_kernel.fatbin)
add_custom_command(OUTPUT ${image}
  COMMAND ${FEDRING_NVCC} --fatbin -std=c++20 --expt-relaxed-constexpr --fmad=false ${architectures}
          $<$<BOOL:${FEDRING_WERROR}>:--Werror=all-warnings> -I${PROJECT_SOURCE_DIR} -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernel.cu
  DEPENDS cuda/kernel.cu cuda/passes.hpp dtype.hpp elements.hpp
  COMMAND_EXPAND_LISTS)
set_source_files_properties(cuda/image.cpp PROPERTIES OBJECT_DEPENDS ${image} COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_BINARY_DIR})
target_sources(fedring_tensor PRIVATE cuda/engine.cpp cuda/gpu.cpp cuda/image.cpp)
target_link_libraries(fedring_tensor PRIVATE fedring_cuda_headers)
