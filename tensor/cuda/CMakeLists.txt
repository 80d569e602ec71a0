if(NOT TARGET fedring_cuda_headers)
  fedring_library(cuda SOURCES absent.cpp PRIVATE fedring_tensor)
  return()
endif()

# A driver runs machine code from any toolkit of its own major version, but compiles PTX only from one that is not
# newer than itself. So each family from Volta on that this nvcc knows gets machine code, and PTX serves later ones.
execute_process(COMMAND ${FEDRING_NVCC} --list-gpu-code OUTPUT_VARIABLE known_families COMMAND_ERROR_IS_FATAL ANY)
set(architectures -gencode=arch=compute_75,code=compute_75)
foreach(family 70 75 80 90 100 120)
  if(known_families MATCHES "sm_${family}\n")
    list(APPEND architectures -gencode=arch=compute_${family},code=sm_${family})
  endif()
endforeach()

set(image ${CMAKE_CURRENT_BINARY_DIR}/fedring_kernel.fatbin)
add_custom_command(OUTPUT ${image}
  COMMAND ${FEDRING_NVCC} --fatbin --no-compress # Older drivers lack the newer compression.
          -std=c++20 --expt-relaxed-constexpr --fmad=false -Wno-deprecated-gpu-targets ${architectures}
          $<$<BOOL:${FEDRING_WERROR}>:--Werror=all-warnings> -I${PROJECT_SOURCE_DIR} -I${FEDRING_CUDA_HEADERS}
          -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/kernel.cu
  DEPENDS kernel.cu passes.hpp ../dtype.hpp ../elements.hpp
  COMMAND_EXPAND_LISTS)
set_source_files_properties(image.cpp PROPERTIES OBJECT_DEPENDS ${image} COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_BINARY_DIR})
fedring_library(cuda SOURCES engine.cpp gpu.cpp image.cpp PRIVATE fedring_tensor fedring_cuda_headers)
