fedring_library(channels
  SOURCES backends.cpp braid.cpp collective.cpp conduit.cpp credentials.cpp doorbell.cpp forks.cpp frame.cpp hierarchy.cpp
          http.cpp link.cpp loop.cpp mqtt.cpp network.cpp paho.cpp port.cpp proxy.cpp reduction.cpp ring_transfers.cpp
          sequenced.cpp shared_memory.cpp shared_segment.cpp shuffle.cpp slice_link.cpp staged.cpp tcp.cpp tcp_ring.cpp
          tls.cpp tunnel.cpp
  PUBLIC fedring_job fedring_tensor
  PRIVATE fedring_trust Boost::headers OpenSSL::SSL ${FEDRING_PAHO} Threads::Threads)

if(TARGET fedring_cuda_headers)
  fedring_library(nccl
    SOURCES nccl/communicator.cpp nccl/library.cpp nccl/nccl.cpp nccl/worker.cpp
    PRIVATE fedring_channels fedring_cuda_headers)
else()
  fedring_library(nccl SOURCES nccl/absent.cpp PRIVATE fedring_channels)
endif()

fedring_library(conformance
  SOURCES conformance/collective_checks.cpp conformance/pass_checks.cpp conformance/ranks.cpp
  PUBLIC fedring_core)
if(TARGET fedring_cuda_headers)
  fedring_command(fedring-gpu-check conformance/gpu_check.cpp fedring_conformance fedring_cuda_headers Boost::headers)
endif()
