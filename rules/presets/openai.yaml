about: OpenAI's API. Write access adds WebSocket, files and other stored objects. Paths that mint keys are closed.
key_from_env: true
routes:
  - &api
    host: api.openai.com
    methods: [POST]
    read: true
    paths: [/v1/chat/completions, /v1/completions, /v1/responses, /v1/responses/compact, /v1/responses/input_tokens,
            /v1/embeddings, /v1/moderations, /v1/images/*, /v1/audio/speech, /v1/audio/transcriptions, /v1/audio/translations]
    credential: {sandbox_env: [OPENAI_API_KEY]}
    limits: {timeout: 1h, idle: 15m, request: 64MiB, response: 512MiB}
  - <<: *api
    methods: [GET, HEAD]
    paths: &stored [/v1/models/**, /v1/responses/**, /v1/conversations/**, /v1/files/**, /v1/uploads/**, /v1/batches/**,
                    /v1/vector_stores/**, /v1/fine_tuning/**]
  - <<: *api
    access: write
    read: false
    methods: [POST, DELETE]
    paths: *stored
    limits: {timeout: 1h, idle: 15m, request: 1GiB}
  - <<: *api
    access: write
    read: false
    methods: [WEBSOCKET]
    paths: [/v1/realtime, /v1/responses]
    limits: {timeout: 2h, idle: 15m, request: 1GiB, response: 1GiB}
