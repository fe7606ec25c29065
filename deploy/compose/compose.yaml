# VAULT_TOKEN=$(openssl rand -hex 16) docker compose run --rm sandbox
name: postern

services:
  # A development server: it keeps nothing, has no TLS, and Postern uses its root token.
  vault:
    image: hashicorp/vault:1.20
    cap_add: [IPC_LOCK]
    environment:
      VAULT_DEV_ROOT_TOKEN_ID: ${VAULT_TOKEN:?set it to a random string}
    healthcheck:
      test: [CMD, vault, status, "-address=http://127.0.0.1:8200"]
      interval: 2s
      retries: 30
    networks: [secrets]

  seed:
    image: hashicorp/vault:1.20
    entrypoint: [vault, kv, put, secret/agents/example, key=not-a-real-key]
    environment:
      VAULT_ADDR: http://vault:8200
      VAULT_TOKEN: ${VAULT_TOKEN}
    depends_on:
      vault: {condition: service_healthy}
    networks: [secrets]

  postern:
    image: postern:local
    pull_policy: build
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    environment:
      VAULT_TOKEN: ${VAULT_TOKEN}
    volumes:
      - ./postern.yaml:/etc/postern/postern.yaml:ro
      - state:/var/lib/postern
      - trust:/trust
    # Passes once the CA exists, and gives the sandbox its public half.
    healthcheck:
      test: [CMD, /usr/bin/postern, trust, export, /trust]
      interval: 1m
      start_period: 30s
      start_interval: 1s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s
    depends_on:
      seed: {condition: service_completed_successfully}
    networks:
      outside: {}
      secrets: {}
      sandbox: {ipv4_address: 10.88.0.2}

  sandbox:
    image: curlimages/curl:8.14.1
    command: [--include, "https://example.com/"]
    environment:
      https_proxy: http://10.88.0.2:3128
      HTTPS_PROXY: http://10.88.0.2:3128
      # For other clients: postern trust env --format env-file /trust
      CURL_CA_BUNDLE: /trust/bundle.pem
    volumes: ["trust:/trust:ro"]
    dns: [127.0.0.1] # so that Docker's resolver forwards nothing
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      postern: {condition: service_healthy}
    networks: [sandbox]

networks:
  outside: {}
  secrets: {internal: true}
  sandbox:
    internal: true
    # Otherwise the host has an address here, and its services are in reach.
    driver_opts: {com.docker.network.bridge.gateway_mode_ipv4: isolated}
    ipam:
      config: [{subnet: 10.88.0.0/24, ip_range: 10.88.0.128/25}]

volumes:
  state: {}
  trust: {}
