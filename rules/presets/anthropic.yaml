about: Anthropic's API. Write access adds files, batches and skills. The admin API is closed.
key_from_env: true
routes:
  - &api
    host: api.anthropic.com
    methods: [POST]
    read: true
    paths: [/v1/messages, /v1/messages/count_tokens, /v1/complete]
    credential: {header: x-api-key, value: "${secret}", sandbox_env: [ANTHROPIC_API_KEY]}
    limits: {timeout: 1h, idle: 15m, request: 32MiB, response: 256MiB}
  - <<: *api
    methods: [GET, HEAD]
    paths: [/v1/models/**, /v1/messages/batches/**, /v1/files/**, /v1/skills/**]
  - <<: *api
    access: write
    read: false
    methods: [POST, DELETE]
    paths: [/v1/messages/batches/**, /v1/files/**, /v1/skills/**]
    limits: {timeout: 1h, idle: 15m, request: 512MiB}
