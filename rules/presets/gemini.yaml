about: Google's Gemini API. Write access adds files, caches and the Live WebSocket. Paths that mint tokens are closed.
key_from_env: true
routes:
  - &api
    host: generativelanguage.googleapis.com
    methods: [POST]
    read: true
    paths: ["/v1*/models/*:generateContent", "/v1*/models/*:streamGenerateContent", "/v1*/models/*:countTokens",
            "/v1*/models/*:embedContent", "/v1*/models/*:batchEmbedContents", "/v1*/models/*:predict"]
    credential:
      header: x-goog-api-key
      value: ${secret}
      remove_query: [key, $key, access_token, oauth_token]
      sandbox_env: [GEMINI_API_KEY]
    limits: {timeout: 1h, idle: 15m, request: 128MiB, response: 256MiB}
  - <<: *api
    methods: [GET, HEAD]
    paths: [/v1*/models/**, /v1*/files/**, /v1*/cachedContents/**]
  - <<: *api
    access: write
    read: false
    methods: [POST, PUT, PATCH, DELETE]
    paths: [/v1*/files/**, /upload/v1*/files, /v1*/cachedContents/**]
    limits: {timeout: 1h, idle: 15m, request: 2GiB}
  - <<: *api
    access: write
    read: false
    methods: [WEBSOCKET]
    paths: [/ws/*.BidiGenerateContent]
