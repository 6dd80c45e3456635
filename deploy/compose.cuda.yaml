# Add this file after compose.yaml to build with CUDA and to hand the host's GPUs to the node and
# its workers. It needs the NVIDIA Container Toolkit.

x-cuda: &cuda
  build:
    args:
      TORCH_BUILD: cu130
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

services:
  node: *cuda
  worker: *cuda
