# From the repository's root: docker build -f docker/Dockerfile -t lsbh .
# CUDA comes from pinned wheels, so the host needs only a driver for CUDA 13, or no GPU at all.
FROM python:3.12.12-slim-trixie

COPY docker/requirements.txt /opt/lsbh/docker/
RUN python -m pip install --no-cache-dir --requirement /opt/lsbh/docker/requirements.txt

COPY pyproject.toml README.md /opt/lsbh/
COPY lsbh_gpu /opt/lsbh/lsbh_gpu
# Any user may write to /cache, so that `docker run --user` works.
RUN python -m pip install --no-cache-dir /opt/lsbh \
    && useradd --uid 1000 --no-create-home lsbh \
    && install -d -o lsbh /data \
    && install -d -m 1777 /cache

ENV HOME=/cache \
    NUMBA_CACHE_DIR=/cache/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /data
ENTRYPOINT ["lsbh"]
CMD ["doctor"]
