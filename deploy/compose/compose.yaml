# Three nodes on one machine, which only that machine can reach. In this folder:
#   echo "ROUTE_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose up --build --wait
name: holdfast

x-node: &node
  build: { context: ../.., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  environment:
    # In quotes, so that the config file takes it as written.
    ROUTE_PASSWORD: "'${ROUTE_PASSWORD:?set it in .env to a password for the links between nodes}'"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Lame duck mode, with longer than lame_duck_duration to finish in.
  stop_signal: SIGUSR2
  stop_grace_period: 60s
  healthcheck:
    test:
      - CMD
      - node
      - --eval
      - 'fetch("http://127.0.0.1:8222/healthz").then(({ ok }) => process.exit(ok ? 0 : 1))'
    interval: 10s
    timeout: 5s
    start_period: 10m

services:
  n1:
    <<: *node
    command: [--config, /etc/holdfast/holdfast.conf, --name, n1]
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]
    volumes: ["./holdfast.conf:/etc/holdfast/holdfast.conf:ro", "n1:/var/lib/holdfast"]
  n2:
    <<: *node
    command: [--config, /etc/holdfast/holdfast.conf, --name, n2]
    ports: ["127.0.0.1:4223:4222", "127.0.0.1:8223:8222"]
    volumes: ["./holdfast.conf:/etc/holdfast/holdfast.conf:ro", "n2:/var/lib/holdfast"]
  n3:
    <<: *node
    command: [--config, /etc/holdfast/holdfast.conf, --name, n3]
    ports: ["127.0.0.1:4224:4222", "127.0.0.1:8224:8222"]
    volumes: ["./holdfast.conf:/etc/holdfast/holdfast.conf:ro", "n3:/var/lib/holdfast"]

volumes:
  n1:
  n2:
  n3:
