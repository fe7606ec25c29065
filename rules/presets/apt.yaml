about: An apt repository. For one on plain HTTP, give port 80 and list it in plain_http.
routes:
  - methods: [GET, HEAD]
    credential: {header: Authorization}
    limits: {timeout: 1h, idle: 5m, response: 8GiB}
