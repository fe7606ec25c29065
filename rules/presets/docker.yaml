about: Docker Hub. Write access adds push. The client does hold a token here, the short-lived one that the registry issues to it.
needs_user: true
routes:
  - host: auth.docker.io
    methods: [GET]
    paths: [/token]
    credential: {remove_query: [offline_token]} # which asks for a token that does not expire
  - &registry
    host: registry-1.docker.io
    methods: [GET, HEAD]
    paths: [/v2/**]
    redirect_to: [production.cloudfront.docker.com, production.cloudflare.docker.com]
    limits: {timeout: 2h, idle: 5m, response: 64GiB}
  - <<: *registry
    access: write
    methods: [POST, PUT, PATCH]
    limits: {timeout: 2h, idle: 5m, request: 64GiB}
