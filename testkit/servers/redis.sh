#!/bin/sh
# The entrypoint of the tests' Redis image. As in the official one, options alone mean the server.
set -eu
case $1 in
-* | *.conf) set -- redis-server "$@" ;;
esac
umask 0077
exec "$@"
