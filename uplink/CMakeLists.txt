fedring_library(uplink
  SOURCES compressor.cpp downloads.cpp site.cpp uplink.cpp
  PUBLIC fedring_channels fedring_roles)
