# Two gateways and a worker, on PostgreSQL and NATS. Untried: it has not been run. See docs/deployment.md.
name: rivetd

x-rivetd: &rivetd
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 30s

x-gateway: &gateway
  <<: *rivetd
  command: [serve, --no-worker, --listen, "0.0.0.0:7420"]
  environment:
    RIVETD_DATABASE_URL: postgres://rivetd:${POSTGRES_PASSWORD:?put it in deploy/.env}@postgres/rivetd
    RIVETD_NATS_URL: nats://gateway:${NATS_PASSWORD:?put it in deploy/.env}@nats
    RIVETD_SERVER_PUBLIC_URL: ${PUBLIC_URL:-http://127.0.0.1:7420}
    RIVETD_LOG_FORMAT: json
  networks: [bus, database]
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:7420/readyz"]
    interval: 10s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: rivetd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in deploy/.env}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, rivetd]
      interval: 2s
      retries: 30

  nats:
    image: nats:2.9
    restart: unless-stopped
    command: [-c, /etc/rivetd/nats.conf]
    environment:
      # The quotes keep NATS from reading a password as a number.
      NATS_PASSWORD: '"${NATS_PASSWORD:?put it in deploy/.env}"'
    networks: [bus]
    volumes: ["./nats:/etc/rivetd:ro", "nats:/var/lib/nats"]

  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:7420:7420"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:7421:7420"]

  # It needs a token first, so it starts only when named.
  worker:
    <<: *rivetd
    profiles: [worker]
    command: [worker, run]
    environment:
      RIVETD_NATS_URL: nats://nats
      RIVETD_WORKER_TOKEN: ${WORKER_TOKEN:-}
      RIVETD_LOG_FORMAT: json
    env_file:
      - { path: agents.env, required: false }
    networks: [bus]
    volumes: ["worker:/var/lib/rivetd"]

networks:
  bus:
  database: { internal: true }

volumes:
  nats:
  postgres:
  worker:
