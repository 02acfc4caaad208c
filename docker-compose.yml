# docker compose up --scale worker=2
# The API is at http://127.0.0.1:8000. docs/operations.md lists the settings.

x-settings: &settings
  VALUEGRID_DATABASE_URL: postgresql://valuegrid:${POSTGRES_PASSWORD:-valuegrid}@postgres/valuegrid

x-valuegrid: &valuegrid
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    postgres:
      condition: service_healthy

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 3m

services:
  postgres:
    image: postgres:17
    # A worker process uses up to four connections, and a container runs one process per core.
    command: [postgres, -c, max_connections=500]
    restart: unless-stopped
    environment:
      POSTGRES_USER: valuegrid
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-valuegrid}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=valuegrid]

  api:
    <<: *valuegrid
    command: [serve, --host, 0.0.0.0, --no-auth, --workers, "0"]
    environment:
      <<: *settings
      VALUEGRID_ALLOWED_HOSTS: localhost,127.0.0.1,[::1],api
      VALUEGRID_API_KEY: ${VALUEGRID_API_KEY:-}
    ports:
      # --no-auth is safe only on loopback. Set VALUEGRID_API_KEY before publishing on another address.
      - 127.0.0.1:${API_PORT:-8000}:8000
    healthcheck:
      <<: *health
      test: [CMD, python, -m, service.probe, "http://127.0.0.1:8000/readyz"]

  worker:
    <<: *valuegrid
    command: [worker]
    environment:
      <<: *settings
      VALUEGRID_HEALTH_FILE: /tmp/healthy
    healthcheck:
      <<: *health
      test: [CMD, python, -m, service.probe, /tmp/healthy]

volumes:
  postgres:
