fedring_library(channels
  SOURCES backends.cpp braid.cpp collective.cpp conduit.cpp credentials.cpp doorbell.cpp forks.cpp frame.cpp hierarchy.cpp
          http.cpp link.cpp loop.cpp mqtt.cpp network.cpp port.cpp proxy.cpp reduction.cpp ring_transfers.cpp sequenced.cpp
          shared_memory.cpp shared_segment.cpp shuffle.cpp slice_link.cpp staged.cpp tcp.cpp tcp_ring.cpp tls.cpp tunnel.cpp
  PUBLIC fedring_job fedring_tensor
  PRIVATE fedring_trust Boost::headers OpenSSL::SSL PahoMqttCpp::paho-mqttpp3 Threads::Threads)

if(TARGET fedring_cuda_headers)
  target_sources(fedring_channels PRIVATE nccl/communicator.cpp nccl/nccl.cpp nccl/worker.cpp)
  target_link_libraries(fedring_channels PRIVATE fedring_cuda_headers)
else()
  target_sources(fedring_channels PRIVATE nccl/absent.cpp)
endif()

fedring_library(conformance
  SOURCES conformance/collective_checks.cpp conformance/pass_checks.cpp conformance/ranks.cpp
  PUBLIC fedring_channels)
if(TARGET fedring_cuda_headers)
  fedring_program(fedring-gpu-check SOURCES conformance/gpu_check.cpp PRIVATE fedring_conformance fedring_cuda_headers Boost::headers CLI11::CLI11)
endif()
