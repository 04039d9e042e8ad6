# convtune on this machine's GPUs, storing in PostgreSQL. See docs/deploy.md.
name: convtune

services:
  convtune:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        TRAINER_IMAGE: ${TRAINER_IMAGE:-}
        CUDNN_VERSION: ${CUDNN_VERSION:-}
        CUDA_MAJOR: ${CUDA_MAJOR:-}
    environment:
      CONVTUNE_TOKEN: ${CONVTUNE_TOKEN:?set it to a long random string}
      CONVTUNE_DB: postgresql://convtune@postgres/convtune
      # Outside the URL, a password needs no escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    ports:
      - 127.0.0.1:8420:8420
    volumes:
      - cache:/var/lib/convtune
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: convtune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    volumes:
      - runs:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that only sets up a new volume listens on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=convtune]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  cache:
  runs:
