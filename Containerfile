# Debian's, not Alpine's: cel-expr-python has no wheel for musl.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY pyproject.toml requirements.lock README.md LICENSE /berth/
COPY src /berth/src
COPY container /berth/container
RUN sh /berth/container/install.sh

FROM ${BASE}
COPY --from=build /opt/berth /opt/berth
COPY container/berth container/kube-scheduler /usr/local/bin/
COPY container/hyperkube /hyperkube
# Talos runs the scheduler as this user.
USER 65536:65536
ENTRYPOINT ["berth"]
