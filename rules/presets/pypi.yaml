about: Python packages. Write access adds uploads.
routes:
  - &index
    host: pypi.org
    methods: [GET, HEAD]
    credential: {basic_user: __token__, sandbox_env: [TWINE_PASSWORD, UV_PUBLISH_TOKEN]}
    redirect_to: [files.pythonhosted.org]
    limits: &large {timeout: 1h, idle: 5m, request: 1GiB, response: 16GiB}
  - host: files.pythonhosted.org
    methods: [GET, HEAD]
    limits: *large
  - <<: *index
    access: write
    host: upload.pypi.org
    methods: [POST]
    paths: [/legacy/]
