fedring_library(channels
  SOURCES collective.cpp forks.cpp frame.cpp link.cpp loop.cpp mqtt.cpp port.cpp ring_transfers.cpp tcp.cpp
 tcp_ring.cpp
  PUBLIC fedring_job fedring_tensor
  PRIVATE Boost::headers PahoMqttCpp::paho-mqttpp3 Threads::Threads)
