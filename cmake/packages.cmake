# What is installed where: into a wheel, or else under a prefix, from which CPack makes the .deb.

set(programs fedring fedring-aggregator fedring-trainer)
if(SKBUILD)
  install(TARGETS ${programs} DESTINATION fedring/bin)
  install(TARGETS _core DESTINATION fedring)
  return()
endif()

include(GNUInstallDirs)
include(${CMAKE_CURRENT_LIST_DIR}/library.cmake)
install(TARGETS ${programs})
install(FILES configs/job.schema.json configs/mosquitto.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/fedring)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE PATTERN out EXCLUDE)

if(FEDRING_PYTHON)
  set(python_folder lib/python3/dist-packages)
  install(DIRECTORY python/fedring DESTINATION ${python_folder} PATTERN __pycache__ EXCLUDE PATTERN _commands.py EXCLUDE)
  install(TARGETS _core DESTINATION ${python_folder}/fedring)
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
