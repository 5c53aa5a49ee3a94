# shellcheck shell=bash
# What the scripts share: a cache of installed tools, a scratch directory, and servers that end with the script.

# Kept between runs. Outside the home directory, since some servers refuse to run as root and must still read it.
TOOLS=${RIVETD_TEST_TOOLS:-/var/tmp/rivetd-tools-$(id -u)}
mkdir -p "$TOOLS"
if [[ ! -O $TOOLS || -L $TOOLS ]]; then
  echo "$TOOLS belongs to someone else; set RIVETD_TEST_TOOLS to a directory of your own" >&2
  exit 1
fi
SCRATCH=$(mktemp -d)
chmod 755 "$SCRATCH"
touch "$SCRATCH/pids" "$SCRATCH/exports"

clean_up() {
  local pid
  while read -r pid; do
    kill -INT "$pid" 2>/dev/null && timeout 20 tail --pid="$pid" -s 0.1 -f /dev/null
  done <"$SCRATCH/pids"
  rm -rf "$SCRATCH"
}
trap 'set +e; clean_up' EXIT

# Runs scripts/suites/NAME.sh, which stops at its first error, and takes over the variables that it provides.
set_up() {
  local status
  # In a shell of its own, because bash ignores `set -e` in a function that a condition calls.
  TOOLS=$TOOLS SCRATCH=$SCRATCH bash -euo pipefail "scripts/suites/$1.sh" >"$SCRATCH/$1.log" 2>&1 </dev/null
  status=$?
  if ((status)); then
    echo "Could not set up $1:" >&2
    tail -n 15 "$SCRATCH/$1.log" >&2
    return 1
  fi
  # shellcheck source=/dev/null
  source "$SCRATCH/exports"
}

# provide NAME VALUE: an environment variable for the tests.
provide() { printf 'export %s=%q\n' "$1" "$2" >>"$SCRATCH/exports"; }

# daemon COMMAND...: runs a server until the script ends, when it gets SIGINT.
daemon() {
  env --default-signal=INT "$@" &
  echo $! >>"$SCRATCH/pids"
}

# await COMMAND...: repeats a command until it succeeds, for up to a minute.
await() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

# A loopback port on which nothing listens, below the range that the system hands out by itself.
free_port() {
  local port
  while port=$((20000 + RANDOM % 10000)) && (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done
  echo "$port"
}

# debian PACKAGE...: installs those that are missing.
debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local as_root=()
  ((EUID == 0)) || as_root=(sudo -n)
  "${as_root[@]}" apt-get -o DPkg::Lock::Timeout=300 update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=300 install -qq -y --no-install-recommends "$@"
}

# conda NAME=VERSION: installs a conda-forge package, and prints its directory.
conda() {
  local prefix=$TOOLS/conda-${1/=/-}
  if [[ ! -e $prefix/.installed ]]; then
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$1" >&2 || return
    touch "$prefix/.installed"
  fi
  echo "$prefix"
}

# npm_packages PACKAGE@VERSION...: installs them together, and prints their node_modules directory.
npm_packages() {
  local prefix
  prefix=$TOOLS/npm-$(echo "$@" | cksum | cut -d' ' -f1)
  if [[ ! -e $prefix/.installed ]]; then
    mkdir -p "$prefix"
    npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund --save-exact "$@" >&2 || return
    touch "$prefix/.installed"
  fi
  echo "$prefix/node_modules"
}

# node_scripts FOLDER PACKAGE@VERSION...: prints a copy of testkit/FOLDER that also holds those packages and `node`.
# Node looks for packages beside a script, and runs TypeScript from version 24 on.
node_scripts() {
  local dir=$SCRATCH/$1 node modules
  node=$(conda nodejs=24.16.0)/bin && modules=$(PATH=$node:$PATH npm_packages "${@:2}") || return
  cp -r "testkit/$1" "$dir" && ln -s "$modules" "$dir/node_modules" && ln -s "$node/node" "$dir/node" && echo "$dir"
}

export -f node_scripts provide daemon await free_port debian conda npm_packages
