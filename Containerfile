# fedring for a trainer's pod. Run scripts/package wheel first, and then:
#   podman build --tag fedring --build-arg EXTRAS='[torch]' .
FROM python:3.13-slim

ARG EXTRAS=
RUN --mount=type=bind,source=dist,target=/dist pip install --no-cache-dir "$(ls /dist/fedring-*.whl)$EXTRAS"

RUN useradd --uid 1000 --create-home fedring
USER 1000
WORKDIR /home/fedring
CMD ["fedring", "--help"]
