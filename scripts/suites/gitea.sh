# shellcheck shell=bash
# A throwaway Gitea on loopback, with an administrator's token.
gitea=$(conda gitea=1.25.5)/bin/gitea
home=$SCRATCH/gitea
port=$(free_port)
mkdir -p "$home/custom/conf"

# Gitea refuses to run as root.
user=$(id -un)
run=(env -i "PATH=$PATH" "HOME=$home" "GITEA_WORK_DIR=$home")
if ((EUID == 0)); then
  user=nobody
  run=(setpriv --reuid 65534 --regid 65534 --clear-groups "${run[@]}")
fi
run+=("USER=$user" "$gitea")

cat >"$home/custom/conf/app.ini" <<INI
RUN_USER = $user
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = $port
ROOT_URL = http://127.0.0.1:$port/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
[actions]
ENABLED = false
[log]
LEVEL = Warn
INI
((EUID)) || chown -R 65534:65534 "$home"
cd "$home" || exit

"${run[@]}" migrate
declare -A tokens
for name in owner reviewer; do
  "${run[@]}" admin user create --admin --username "$name" --email "$name@example.com" \
    --random-password --must-change-password=false
  tokens[$name]=$("${run[@]}" admin user generate-access-token --username "$name" --scopes all --raw)
done
daemon "${run[@]}" web
await curl -fsS --noproxy '*' -o /dev/null "http://127.0.0.1:$port/api/healthz"

provide RIVETD_TEST_GITEA "http://127.0.0.1:$port"
provide RIVETD_TEST_GITEA_TOKEN "${tokens[owner]}"
provide RIVETD_TEST_GITEA_REVIEWER_TOKEN "${tokens[reviewer]}"
