# From the root of the checkout:
#   docker build -f docker/Dockerfile -t fuseserve .
#   docker run --gpus all -p 127.0.0.1:8000-8002:8000-8002 -v "$PWD/my_models:/models:ro" fuseserve
#
# A BUILD_IMAGE without nvcc gives a CPU-only server. RUNTIME_IMAGE must be the same distribution.
ARG BUILD_IMAGE=docker.io/nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG RUNTIME_IMAGE=docker.io/library/ubuntu:24.04
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2.3.2

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates g++ python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV FUSESERVE_CACHE_DIR=/opt/fuseserve/deps FUSESERVE_BUILD_DIR=/opt/fuseserve/build
WORKDIR /src

# The dependencies have their own layer, so that a change to the code does not install them again.
COPY deps deps
COPY scripts/setup scripts/
COPY scripts/lib/env.sh scripts/lib/
RUN PIP_NO_CACHE_DIR=1 scripts/setup

COPY . .
RUN FUSESERVE_CMAKE_ARGS=-DBUILD_TESTING=OFF scripts/build fuseserve fuseserve-client fuseserve_ops \
    && docker/collect-runtime /runtime

FROM ${RUNTIME_IMAGE}
COPY --from=build /runtime/opt /opt
# The server listens on all addresses, and the NVIDIA container runtime supplies the driver.
ENV PATH=/opt/fuseserve/build/bin:$PATH \
    FUSESERVE_ADDRESS=0.0.0.0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["fuseserve"]
CMD ["--model-repository=/models"]
