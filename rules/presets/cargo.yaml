about: Rust crates. Write access adds publish and yank. The token goes to the API host alone.
routes:
  - &api
    host: crates.io
    methods: [GET, HEAD]
    paths: [/api/v1/crates/**]
    credential: {value: "${secret}", sandbox_env: [CARGO_REGISTRY_TOKEN]}
    redirect_to: [static.crates.io]
    limits: &large {timeout: 15m, idle: 5m, request: 64MiB, response: 1GiB}
  - <<: *api
    access: write
    methods: [PUT, DELETE]
    paths: [/api/v1/crates/new, /api/v1/crates/*/*/yank, /api/v1/crates/*/*/unyank]
  - host: index.crates.io
    methods: [GET, HEAD]
    limits: *large
  - host: static.crates.io
    methods: [GET, HEAD]
    limits: *large
