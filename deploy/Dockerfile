# From the top of the repository: docker build -f deploy/Dockerfile -t stamplog:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package stamplog \
    && cp target/release/stamplog /stamplog

FROM debian:bookworm-slim
# The authorities are for an object store, and curl is for Compose's health check.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from this folder.
RUN install -d -o 10001 -g 10001 -m 750 /var/lib/stamplog
COPY --from=build /stamplog /usr/local/bin/stamplog

# A number, because Kubernetes cannot tell that a name is not root's.
USER 10001:10001
ENV STAMPLOG_DATA_DIR=/var/lib/stamplog
VOLUME /var/lib/stamplog
# Clients, peers, HTTP and Kafka.
EXPOSE 7400 7500 7600 9092
ENTRYPOINT ["stamplog"]
CMD ["--help"]
