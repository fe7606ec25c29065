about: An npm registry. Write access adds publish and dist-tags. Login and token endpoints never get the credential.
routes:
  # Ahead of the other reads, which would list the account's tokens or finish a login.
  - methods: [GET, HEAD]
    paths: [/**/-/npm/v1/tokens/**, /**/-/user/**, /**/-/v1/done/**]
  - &registry
    methods: [GET, HEAD]
    credential: {sandbox_env: [NPM_TOKEN, NODE_AUTH_TOKEN]}
    limits: {timeout: 15m, idle: 5m, request: 256MiB, response: 1GiB}
  - <<: *registry
    methods: [POST]
    read: true
    paths: [/**/-/npm/v1/security/advisories/bulk, /**/-/npm/v1/security/audits/**]
  - <<: *registry
    access: write
    methods: [PUT, DELETE]
    paths: [/**/-/package/**/dist-tags/*]
  # Ahead of publish, so that a login, which is a PUT too, cannot trade the credential for a token.
  - access: write
    methods: [PUT]
    paths: [/**/-/**]
  - <<: *registry
    access: write
    methods: [PUT]
