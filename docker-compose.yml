# drainlog and Postgres on one machine, against the cluster of a kubeconfig. See docs/operations.md.
name: drainlog

services:
  drainlog:
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [serve, --listen, ":8080", --retention, "${DRAINLOG_RETENTION:-Never}"]
    # A kubeconfig is readable only by its owner.
    user: ${DRAINLOG_USER:?set it to the output of id -u}
    stop_grace_period: 45s
    environment:
      DRAINLOG_DATABASE_URL: postgresql://drainlog@postgres/drainlog
      # Not in the URL, where it would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
      DRAINLOG_TOKEN: ${DRAINLOG_TOKEN:?set it to a long random string}
      DRAINLOG_KUBECONFIG: /etc/drainlog/kubeconfig
      DRAINLOG_MODE: ${DRAINLOG_MODE:-observe}
      DRAINLOG_CLUSTER: ${DRAINLOG_CLUSTER:-default}
      DRAINLOG_ALERTMANAGER_URL: ${DRAINLOG_ALERTMANAGER_URL:-}
      DRAINLOG_SLACK_URL: ${DRAINLOG_SLACK_URL:-}
    volumes:
      - type: bind
        source: ${DRAINLOG_KUBECONFIG:-~/.kube/config}
        target: /etc/drainlog/kubeconfig
        read_only: true
        bind: {create_host_path: false}
    ports: ["127.0.0.1:8080:8080"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: drainlog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: while the image sets up a new database, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, drainlog]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
