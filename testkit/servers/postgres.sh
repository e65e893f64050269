#!/bin/sh
# The entrypoint of the tests' PostgreSQL image. It needs of a sandbox what the official one does.
set -eu
user=${POSTGRES_USER:-postgres}
database=${POSTGRES_DB:-$user}

mkdir -p "$PGDATA"
chmod 700 "$PGDATA" || :
mkdir -p /var/run/postgresql || :
chmod 3775 /var/run/postgresql || :

if [ ! -s "$PGDATA/PG_VERSION" ]; then
    if [ -z "${POSTGRES_PASSWORD:-}" ]; then
        echo "Error: the database is new, and POSTGRES_PASSWORD is not set." >&2
        exit 1
    fi
    echo "$POSTGRES_PASSWORD" | initdb --username="$user" --pwfile=/dev/fd/3 3<&0
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"

    pg_ctl --options="-c listen_addresses=''" --wait start
    [ "$database" = postgres ] || createdb --username="$user" "$database"
    pg_ctl --mode=fast --wait stop
fi
exec "$@"
