# For a host that will not share its Docker socket: the sandboxes run in a daemon of their own.
# That daemon is a privileged container, so whoever controls it can still take over the host.
#
#   docker compose -f compose.yaml -f compose.dind.yaml up -d

x-own-daemon: &own-daemon
  environment:
    DOCKER_HOST: unix:///run/daemon/docker.sock
  # The same target as in compose.yaml, so that it replaces the host's socket.
  volumes: ["docker-socket:/run/daemon"]
  # Compose also stops in this order, so the daemon outlasts the workers' drain.
  depends_on:
    docker: { condition: service_healthy }

services:
  docker:
    image: ${DIND_IMAGE:-docker:dind}
    privileged: true
    restart: unless-stopped
    # With `dockerd` named, the image opens no TCP port. 10001 is the service image's group.
    command: [dockerd, "--host=unix:///run/daemon/docker.sock", --group=10001]
    environment:
      DOCKER_HOST: unix:///run/daemon/docker.sock
    volumes:
      - docker-socket:/run/daemon
      - docker-data:/var/lib/docker
    # Apart from the rest, since jobs of a runtime with a network leave through this one.
    networks: [sandboxes]
    stop_grace_period: 1m
    logging:
      driver: json-file
      options: { max-size: 10m, max-file: "5" }
    healthcheck:
      test: [CMD, docker, version]
      interval: 5s
      timeout: 10s
      retries: 6
      start_period: 60s

  images: *own-daemon
  worker: *own-daemon

networks:
  sandboxes: {}

volumes:
  docker-socket: {}
  docker-data: {}
