# From the root of the repository: docker build -f deploy/Dockerfile -t fraud-worker .
FROM python:3.13-slim-trixie AS base

FROM base AS build
RUN python -m venv /opt/fraud-worker
COPY requirements/runtime.txt /src/
RUN /opt/fraud-worker/bin/pip install --no-cache-dir --only-binary :all: -r /src/runtime.txt
COPY pyproject.toml README.md /src/
COPY worker /src/worker
RUN /opt/fraud-worker/bin/pip install --no-cache-dir --no-deps /src
RUN /opt/fraud-worker/bin/fraud-worker compile --portable

FROM base
# LightGBM needs OpenMP to train the ranker.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 worker \
    && useradd --uid 10001 --gid worker --no-create-home --shell /usr/sbin/nologin worker \
    && install -d -o worker -g worker /var/cache/fraud-worker /var/lib/fraud-worker
COPY --from=build /opt/fraud-worker /opt/fraud-worker
# Only kernels that the build didn't compile go into this cache.
ENV PATH=/opt/fraud-worker/bin:$PATH NUMBA_CACHE_DIR=/var/cache/fraud-worker
USER 10001:10001
EXPOSE 8464 9464
ENTRYPOINT ["fraud-worker"]
CMD ["run"]
