ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3 ca-certificates tzdata \
 && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-venv \
 && python3 -m venv /opt/uv \
 && /opt/uv/bin/pip install uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/queuedeck /opt/uv/bin/uv sync \
    --frozen --no-dev --no-editable --extra apprise --extra demo --compile-bytecode --python /usr/bin/python3

FROM python AS runtime
COPY --from=build /opt/queuedeck /opt/queuedeck
RUN useradd --uid 10001 --create-home queuedeck && install -d -o queuedeck -m 700 /data
# Listening on every address makes QUEUEDECK_PASSWORD, or another login, a must.
ENV PATH=/opt/queuedeck/bin:$PATH QUEUEDECK_HOST=0.0.0.0 QUEUEDECK_PORT=8080
EXPOSE 8080
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import os, urllib.request as r; r.urlopen('http://127.0.0.1:%s/healthz' % os.environ['QUEUEDECK_PORT'], timeout=5)"]
ENTRYPOINT ["queuedeck"]

FROM runtime AS demo
RUN apt-get update \
 && apt-get install -y --no-install-recommends redis-server rabbitmq-server \
 && rm -rf /var/lib/apt/lists/*
USER 10001
CMD ["demo"]

FROM runtime AS serve
ENV QUEUEDECK_DATA_DIR=/data
VOLUME /data
USER 10001
CMD ["serve"]
