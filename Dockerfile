FROM python:3.11.14-slim-bookworm AS base

FROM base AS build
COPY . /source
RUN python -m venv /opt/rackloop \
    && /opt/rackloop/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM base
RUN useradd --uid 10001 --user-group --home-dir /var/lib/rackloop rackloop \
    && install -d -o rackloop -g rackloop /var/lib/rackloop /var/cache/rackloop
COPY --from=build /opt/rackloop /opt/rackloop
COPY --chmod=644 deploy/compile_kernels.py /opt/rackloop/
# The store, the token and the spool land in /var/lib/rackloop, the kernels in /var/cache/rackloop.
ENV PATH=/opt/rackloop/bin:$PATH \
    XDG_DATA_HOME=/var/lib XDG_CONFIG_HOME=/var/lib XDG_STATE_HOME=/var/lib \
    XDG_CACHE_HOME=/var/cache
USER 10001:10001
RUN python /opt/rackloop/compile_kernels.py
EXPOSE 8086
ENTRYPOINT ["rackloop"]
CMD ["agent", "--listen", "0.0.0.0:8086"]
