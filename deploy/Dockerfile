# Corf's programs and libraries, and the click model as a trainer to try them with.
# From the root of a checkout:
#
#     docker build -f deploy/Dockerfile -t corf:0.1.0 .
#
# This has been built and run with Buildah, and never with Docker itself.

ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
        autoconf automake gcc libc6-dev libtool make pkg-config protobuf-c-compiler \
        libjansson-dev libmicrohttpd-dev libprotobuf-c-dev librocksdb-dev libsodium-dev \
        libxxhash-dev libzip-dev libzmq3-dev zlib1g-dev
COPY . /source
WORKDIR /build
ARG CFLAGS=-O2
RUN autoreconf --install /source \
    && /source/configure --quiet --disable-tests --without-cuda \
    && make -s -j"$(nproc)" install-strip DESTDIR=/stage \
    && install -s examples/ctr /stage/usr/local/bin/corf-example-ctr

FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends \
        libjansson4 libmicrohttpd12 libprotobuf-c1 librocksdb7.8 libsodium23 libxxhash0 libzip4 \
        libzmq5 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /stage/usr/local /usr/local
RUN ldconfig && useradd --uid 7400 --create-home corf
USER 7400
WORKDIR /home/corf
CMD ["corf", "--help"]
