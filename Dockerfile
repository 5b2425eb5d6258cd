# The server. docs/reference/operating.md says how to run it.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# Extras between commas, such as kafka,cloud.
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY streambayes streambayes
RUN python -m venv /opt/streambayes \
    && /opt/streambayes/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
COPY --from=build /opt/streambayes /opt/streambayes
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/streambayes
# Kernels are compiled for the processor that runs them, so their cache is in the volume too.
ENV PATH=/opt/streambayes/bin:$PATH \
    HOME=/var/lib/streambayes \
    XDG_CACHE_HOME=/var/lib/streambayes/cache
USER 10001:10001
WORKDIR /var/lib/streambayes
VOLUME /var/lib/streambayes
EXPOSE 7410 7411
HEALTHCHECK --start-period=5m --timeout=10s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7411); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# No shell stands between, so SIGTERM and SIGHUP reach the server.
ENTRYPOINT ["streambayes"]
CMD ["serve", "--config", "/etc/streambayes/config.toml", "--state", "state", "--http", "0.0.0.0:7411"]
