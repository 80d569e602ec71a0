cmake_minimum_required(VERSION 3.25)
project(fit-line LANGUAGES CXX)

if(NOT TARGET fedring::fedring)
  find_package(fedring REQUIRED)
endif()

add_executable(fit-line fit_line.cpp)
target_link_libraries(fit-line PRIVATE fedring::fedring)
