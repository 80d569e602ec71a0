# What is installed where: into a wheel, or else under a prefix, from which CPack makes the .deb.

set(programs fedring fedring-aggregator fedring-trainer)
if(TARGET fedring-gpu-check)
  list(APPEND programs fedring-gpu-check)
endif()

# Installs targets into a folder, from which they find libfedring wherever the whole is unpacked.
function(fedring_install folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  cmake_path(ABSOLUTE_PATH library_folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE to)
  file(RELATIVE_PATH way ${from} ${to})
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH $ORIGIN/${way})
  install(TARGETS ${ARGN} DESTINATION ${folder})
endfunction()

if(SKBUILD)
  set(library_folder fedring/lib)
  # The commands then find the NCCL that pip has installed for PyTorch.
  set_target_properties(fedring_shared PROPERTIES INSTALL_RPATH $ORIGIN/../../nvidia/nccl/lib)
  install(TARGETS fedring_shared DESTINATION ${library_folder})
  fedring_install(fedring/bin ${programs})
  fedring_install(fedring ${python_modules})
  install(FILES python/_fedring_commands.py DESTINATION .)
  if(FEDRING_BUNDLE)
    install(DIRECTORY ${FEDRING_BUNDLE}/bin ${FEDRING_BUNDLE}/licenses DESTINATION fedring USE_SOURCE_PERMISSIONS)
  endif()
  return()
endif()

set(library_folder ${CMAKE_INSTALL_LIBDIR})
set_target_properties(fedring_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fedring)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(fedring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS fedring_shared EXPORT fedring)
install(EXPORT fedring NAMESPACE fedring:: FILE fedring-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/fedring-config-version.cmake DESTINATION ${package_folder})
install(DIRECTORY ${header_folder} TYPE INCLUDE)

fedring_install(${CMAKE_INSTALL_BINDIR} ${programs})
install(FILES configs/job.schema.json configs/monitoring.schema.json configs/mosquitto.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/fedring)
install(FILES CHANGELOG.md README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE PATTERN out EXCLUDE)

if(FEDRING_PYTHON)
  set(python_folder lib/python3/dist-packages)
  install(DIRECTORY python/fedring DESTINATION ${python_folder} PATTERN __pycache__ EXCLUDE)
  fedring_install(${python_folder}/fedring ${python_modules})
  math(EXPR next_minor "${Python_VERSION_MINOR} + 1")
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "python3 (>= 3.${Python_VERSION_MINOR}), python3 (<< 3.${next_minor}), python3-numpy")
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The fedring project")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS mosquitto) # A site that has only trainers needs no broker.
include(CPack)
