fedring_library(channels
  SOURCES collective/backends.cpp collective/collective.cpp collective/doorbell.cpp
          collective/hierarchy.cpp collective/reduction.cpp collective/ring_transfers.cpp collective/sequenced.cpp
          collective/shared_memory.cpp collective/shared_segment.cpp collective/shuffle.cpp collective/tcp_ring.cpp
          collective/windowed.cpp
          framing/frame.cpp framing/link.cpp framing/port.cpp framing/slice_link.cpp
          http/response.cpp http/server.cpp
          mqtt/broker_proxy.cpp mqtt/mqtt.cpp mqtt/paho.cpp mqtt/tunnel.cpp runtime/forks.cpp runtime/loop.cpp
          stream/credentials.cpp stream/network.cpp stream/parallel_streams.cpp stream/proxy.cpp stream/tcp.cpp
          stream/tls.cpp
  PUBLIC fedring_update
  PRIVATE fedring_trust Boost::headers OpenSSL::SSL ${FEDRING_PAHO} Threads::Threads)

if(TARGET fedring_cuda_headers)
  fedring_library(nccl
    SOURCES collective/nccl/communicator.cpp collective/nccl/library.cpp collective/nccl/nccl.cpp collective/nccl/worker.cpp
    PRIVATE fedring_channels fedring_cuda_headers)
else()
  fedring_library(nccl SOURCES collective/nccl/absent.cpp PRIVATE fedring_channels)
endif()

fedring_library(conformance
  SOURCES collective/conformance/collective_checks.cpp collective/conformance/pass_checks.cpp
          collective/conformance/ranks.cpp
  PUBLIC fedring_core)
if(TARGET fedring_cuda_headers)
  fedring_command(fedring-gpu-check collective/conformance/gpu_check.cpp fedring_conformance fedring_cuda_headers Boost::headers)
endif()
