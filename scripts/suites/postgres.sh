# shellcheck shell=bash
# A throwaway PostgreSQL, with its defaults for durability.

newest() { find /usr/lib/postgresql -maxdepth 3 -name initdb -printf '%h\n' 2>/dev/null | sort -V | tail -n 1; }
bin=$(newest || true)
if [[ -z $bin ]]; then
  debian postgresql
  bin=$(newest)
fi
# For the certificate of the TLS test.
command -v openssl || debian openssl

data=$SCRATCH/postgres
mkdir "$data"
as_owner=()
if ((EUID == 0)); then
  # PostgreSQL refuses to run as root.
  chown 65534:65534 "$data"
  as_owner=(setpriv --reuid 65534 --regid 65534 --clear-groups)
fi
cd "$data" || exit
"${as_owner[@]}" "$bin/initdb" --no-sync --auth trust --username postgres --encoding UTF8 --locale C "$data"

port=$(free_port)
daemon "${as_owner[@]}" "$bin/postgres" -D "$data" -h 127.0.0.1 -p "$port" -k '' -c max_connections=400
await "$bin/pg_isready" -q -h 127.0.0.1 -p "$port" -U postgres

provide RIVETD_TEST_POSTGRES "postgres://postgres@127.0.0.1:$port/postgres"
provide RIVETD_TEST_POSTGRES_BIN "$bin"
