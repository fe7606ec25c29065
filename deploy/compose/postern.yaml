listen:
  proxy: 10.88.0.2:3128
state_dir: /var/lib/postern
vault:
  address: http://vault:8200
routes:
  - host: example.com
    methods: [GET]
    credential: {vault: {path: secret/agents/example, field: key}}
sandboxes:
  - {name: sandbox, from: [10.88.0.128/25]}
