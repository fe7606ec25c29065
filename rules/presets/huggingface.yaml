about: Hugging Face models and datasets. Write access adds commits. The client gets the hub's short-lived storage token for a repository.
key_from_env: true
routes:
  - &hub
    host: huggingface.co
    methods: [GET, HEAD]
    paths: [/*/resolve/**, /*/*/resolve/**, /datasets/*/*/resolve/**, /spaces/*/*/resolve/**, /api/resolve-cache/**, /api/whoami-v2,
            /api/models, /api/models/*, /api/models/*/*, /api/datasets, /api/datasets/*, /api/datasets/*/*,
            /api/*/*/revision/*, /api/*/*/*/revision/*, /api/*/*/tree/**, /api/*/*/*/tree/**, /api/*/*/*/refs,
            /api/*/*/*/xet-read-token/*]
    credential: {sandbox_env: [HF_TOKEN]}
    redirect_to: ["*.hf.co"]
    limits: &large {timeout: 12h, idle: 5m, response: 512GiB}
  - <<: *hub
    methods: [POST]
    read: true
    paths: [/api/*/*/*/paths-info/*]
  - <<: *hub
    access: write
    methods: [GET, POST]
    paths: [/api/repos/create, /api/validate-yaml, /api/*/*/*/preupload/*, /api/*/*/*/commit/*, /api/*/*/*/xet-write-token/*,
            /**/info/lfs/objects/*]
    limits: &upload {timeout: 12h, idle: 5m, request: 64GiB}
  - host: "*.hf.co"
    methods: [GET, HEAD]
    limits: *large
  - host: "*.hf.co"
    access: write
    methods: [POST, PUT]
    limits: *upload
