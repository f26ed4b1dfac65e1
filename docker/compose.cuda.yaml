# Runs the server on one GPU. The host needs NVIDIA's container toolkit and a driver for CUDA 13.
services:
  paraphrased:
    image: paraphrased:cuda
    build:
      args: {FLAVOR: cuda}
    environment:
      PARAPHRASED_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
