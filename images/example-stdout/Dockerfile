ARG BASE=sandstep/base:latest
FROM ${BASE}
COPY step /usr/bin/step
ENTRYPOINT ["/usr/bin/step"]
