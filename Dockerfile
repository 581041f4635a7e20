# The cuda12 extra brings all of CUDA that is needed. NVIDIA's images would add only their demand
# for a driver as new as the image.
FROM python:3.12-slim

# For the NVIDIA Container Toolkit: `compute` mounts the driver's CUDA library, and `utility` NVML.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=12.0"

COPY pyproject.toml README.md /opt/source/
COPY gpuboost /opt/source/gpuboost
COPY kernels /opt/source/kernels
RUN pip install --no-cache-dir "/opt/source[cuda12,plot]" \
    && install --directory --mode=1777 /cache /data

# Any user id can write to /cache, where compiled kernels are kept.
ENV HOME=/cache
USER 1000:1000
WORKDIR /data

ENTRYPOINT ["gpuboost"]
CMD ["doctor"]
