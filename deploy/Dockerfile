# Build from the repository's root:
#   docker build -f deploy/Dockerfile -t biasrecon .
#   docker build -f deploy/Dockerfile -t biasrecon:cuda --build-arg TORCH_BUILD=cu130 .
# torch's CUDA builds bring their own libraries, so one base image serves both.

FROM debian:bookworm-slim AS base
# pg_dump is for `biasrecon backup`, and openssl for the keys of a Dask cluster.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssl postgresql-client python3-venv tzdata \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/biasrecon/bin:$PATH

FROM base AS build
ARG TORCH_BUILD=cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/$TORCH_BUILD
COPY requirements.lock /src/
# Debian 12's pip rejects torch's dependencies on that index, so the next step brings them.
RUN python3 -m venv /opt/biasrecon \
    && pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" \
        "$(grep ^torch== /src/requirements.lock)"
COPY . /src/
RUN pip install --no-cache-dir --constraint /src/requirements.lock '/src[postgres,cluster]'

FROM base
COPY --from=build /opt/biasrecon /opt/biasrecon
# Libraries keep their caches in the home folder, which is apart from the patients' data.
RUN useradd --uid 10001 --create-home --home-dir /var/cache/biasrecon biasrecon \
    && install -d -m 700 -o biasrecon -g biasrecon /var/lib/biasrecon /etc/biasrecon-cluster
USER 10001
WORKDIR /var/cache/biasrecon
ENV BIASRECON_CONFIG=/etc/biasrecon.toml
VOLUME /var/lib/biasrecon
EXPOSE 9002 9080
HEALTHCHECK --interval=60s --timeout=30s --start-period=120s CMD ["biasrecon", "status", "--check"]
ENTRYPOINT ["biasrecon"]
CMD ["serve"]
