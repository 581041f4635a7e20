# The base image is enough: the cuda12 extra brings the compiler that builds the kernels.
FROM nvidia/cuda:12.8.1-base-ubuntu24.04

# Ubuntu keeps only the newest version of a package, so a pin would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /opt/source/
COPY gpuboost /opt/source/gpuboost
COPY kernels /opt/source/kernels
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir "/opt/source[cuda12,plot]" \
    && install --directory --mode=1777 /cache /data

# Any user id can write to /cache, where compiled kernels are kept.
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/cache
USER 1000:1000
WORKDIR /data

ENTRYPOINT ["gpuboost"]
CMD ["doctor"]
