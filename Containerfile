# podman build --tag numawise:0.1.0 .        (or: docker build --file Containerfile ...)
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
# The base's pip fills the environment, so that the environment itself has none.
RUN python3 -m venv --without-pip /opt/numawise \
 && python3 -m pip --python /opt/numawise/bin/python install --no-cache-dir /source

FROM ${BASE}
RUN python3 -m pip uninstall --yes --quiet --root-user-action=ignore pip setuptools wheel \
 && rm -rf /usr/local/lib/python3*/ensurepip
COPY --from=build /opt/numawise /opt/numawise
ENV PATH=/opt/numawise/bin:$PATH
LABEL org.opencontainers.image.title=numawise org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
ENTRYPOINT ["numawise"]
CMD ["--help"]
