# export DEPUTE_TOKEN=$(openssl rand -hex 16)
# docker compose up --detach --scale worker=4
# docker compose run --rm cli delegate count_words "to be or not to be" --wait
name: depute

x-depute: &depute
  build:
    context: .
    args:
      EXTRAS: web
  environment: &environment
    DEPUTE_APP: ${DEPUTE_APP:-agents:app}
    DEPUTE_REDIS_URL: redis://redis:6379/0
  depends_on:
    redis:
      condition: service_healthy

x-probe: &probe
  interval: 15s
  timeout: 10s
  start_period: 30s

services:
  # It has no password, so it publishes no port: only these services reach it.
  redis:
    image: redis:7-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, everysec, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      # While Redis loads its data, redis-cli prints an error and still exits with 0.
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 2m
    restart: unless-stopped

  worker:
    <<: *depute
    command: [worker]
    scale: 2
    healthcheck:
      <<: *probe
      test: [CMD, depute, health, --worker]
    # A worker lets work finish for 25 s (DEPUTE_SHUTDOWN_GRACE_SECONDS), and then hands the rest over.
    stop_grace_period: 40s
    restart: unless-stopped

  beat:
    <<: *depute
    command: [beat]
    healthcheck:
      <<: *probe
      test: [CMD, depute, health, --beat]
    restart: unless-stopped

  # It listens beyond its container's loopback, so it starts only with a DEPUTE_TOKEN of 16 characters or more.
  dashboard:
    <<: *depute
    command: [serve, --host, 0.0.0.0, --port, "8420"]
    environment:
      <<: *environment
      DEPUTE_TOKEN: ${DEPUTE_TOKEN:-}
    ports:
      - 127.0.0.1:8420:8420
    healthcheck:
      <<: *probe
      test: [CMD, depute, health, --url, "http://127.0.0.1:8420"]
    restart: on-failure:3

  # Not started by `up`. It is for one command at a time.
  cli:
    <<: *depute
    profiles: [cli]

volumes:
  redis:
