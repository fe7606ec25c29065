about: A Go module proxy or checksum database.
routes:
  - methods: [GET, HEAD]
    paths: [/**/@v/*, /**/@latest, /**/sumdb/**, /latest, /lookup/**, /tile/**]
    credential: {header: Authorization}
    redirect_to: [storage.googleapis.com]
    limits: {timeout: 15m, idle: 5m, response: 512MiB}
