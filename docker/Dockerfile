# From the repository's root:
#   docker build -f docker/Dockerfile -t paraphrased:cpu .
#   docker build -f docker/Dockerfile -t paraphrased:cuda --build-arg FLAVOR=cuda .

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends curl g++ python3-pip
# cpu or cuda. The CUDA build of libtorch brings NVIDIA's libraries; the driver comes from the host.
ARG FLAVOR=cpu
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache \
    --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,id=paraphrased-$FLAVOR \
    PARAPHRASED_LIBTORCH_FLAVOR=$FLAVOR docker/stage /opt/paraphrased

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /cache paraphrased && install -d -o 10001 -g 10001 /cache
COPY --from=build /opt/paraphrased /opt/paraphrased
ENV PATH=/opt/paraphrased/bin:$PATH
ENV LD_LIBRARY_PATH=/opt/paraphrased/torch/lib:/usr/local/nvidia/lib64
ENV HF_HOME=/cache PARAPHRASED_HOST=0.0.0.0 PARAPHRASED_LOG_FORMAT=json
USER 10001:10001
VOLUME /cache
EXPOSE 8080
HEALTHCHECK --start-period=10m CMD curl --fail --silent --noproxy '*' "http://127.0.0.1:${PARAPHRASED_PORT:-8080}/ready"
ENTRYPOINT ["paraphrased"]
CMD ["serve"]
