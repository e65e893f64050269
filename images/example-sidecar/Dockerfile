ARG BASE=sandstep/base:latest
FROM ${BASE}
# With no index page, busybox httpd hands every request for / to this program.
COPY step /srv/cgi-bin/index.cgi
ENTRYPOINT ["httpd", "-f", "-p", "8080", "-h", "/srv"]
