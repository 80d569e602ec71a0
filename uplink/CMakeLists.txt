fedring_library(uplink
  SOURCES compressor.cpp downloads.cpp queries.cpp site.cpp uplink.cpp
  PUBLIC fedring_channels fedring_roles fedring_table)
