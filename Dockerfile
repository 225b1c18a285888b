# The newest for which every dependency has a wheel: lz4 has none for 3.15. CI reads this line.
FROM python:3.14-slim AS base
# Kernels compiled for the builder's own processor would be compiled again on any other.
ENV PATH=/opt/stream-nb/bin:$PATH NUMBA_CPU_NAME=generic PYTHONUNBUFFERED=1

FROM base AS build
RUN python -m venv /opt/stream-nb
COPY . /source
RUN /opt/stream-nb/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[avro,aws,excel,fast,protobuf]"
RUN NUMBA_CACHE_DIR=/opt/stream-nb/kernels /opt/stream-nb/bin/stream-nb compile

FROM base
COPY --from=build /opt/stream-nb /opt/stream-nb
RUN useradd --create-home --uid 10001 stream-nb
USER 10001
WORKDIR /home/stream-nb

# A real stream for the feeder in docker-compose.yml.
RUN python -c "import shutil; from river.datasets import Shuttle; shutil.copy(Shuttle().path, 'shuttle.csv.gz')"

# Nothing outside a container reaches its loopback. A config's http.listen still wins.
ENV STREAM_NB_DEFAULT_LISTEN=0.0.0.0:9464
EXPOSE 9464

# numba ignores a cache that it cannot write to, as in a read-only container, so it gets a copy.
ENV NUMBA_CACHE_DIR=/tmp/stream-nb-kernels
ENTRYPOINT ["sh", "-c", "cp -R /opt/stream-nb/kernels/. \"$NUMBA_CACHE_DIR\"; exec stream-nb \"$@\"", "stream-nb"]
CMD ["--help"]
