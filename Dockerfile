# BUILDER needs cargo, a C compiler and a static glibc.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN scripts/build --package faultline --package chaos-daemon

# `make image` puts binaries built on the host in this stage's place.
FROM scratch AS binaries
COPY --from=build /src/target/dist/ /

FROM scratch
COPY --from=binaries /faultline /chaos-daemon /
COPY LICENSE /
USER 65532
ENTRYPOINT ["/faultline"]
