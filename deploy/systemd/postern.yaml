# After a change: systemctl reload postern
listen:
  proxy: 127.0.0.1:3128
  metrics: 127.0.0.1:9464
state_dir: /var/lib/postern # the one folder that the unit lets Postern write
routes:
  - host: example.com
    methods: [GET, HEAD]
