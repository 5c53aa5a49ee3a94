# Untried: this image has not been built. Add your agents and your projects' toolchains to it for workers.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p rivetd

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/rivetd rivetd
COPY --from=build /source/target/release/rivetd /usr/local/bin/rivetd
USER rivetd
ENV RIVETD_DATA=/var/lib/rivetd/data
ENTRYPOINT ["rivetd"]
