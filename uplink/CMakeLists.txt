fedring_library(uplink
  SOURCES compressor.cpp downloads.cpp notices.cpp queries.cpp route.cpp site.cpp uplink.cpp
  PUBLIC fedring_channels fedring_roles fedring_table)
