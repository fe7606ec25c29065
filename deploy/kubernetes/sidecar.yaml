# One agent with a Postern of its own. The two share a network, so the rules tell them apart by user id.
apiVersion: v1
kind: ServiceAccount
metadata: {name: postern-sidecar}
automountServiceAccountToken: false # the agent could log in to Vault with it
---
apiVersion: v1
kind: ConfigMap
metadata: {name: postern-sidecar}
data:
  postern.yaml: |
    listen:
      proxy: "off"
      transparent: 127.0.0.1:3129
      dns: 127.0.0.1:5353
      dns_answer: 192.0.2.1 # any address off loopback: the rules catch it
      metrics: 0.0.0.0:9464
    state_dir: /var/lib/postern
    vault:
      address: https://vault.example.com:8200
      auth: {kubernetes: {role: postern, token_file: /identity/token}}
    ca: {vault: {path: pki}}
    routes:
      - host: api.example.com
        credential: {vault: {path: secret/agents/example, field: key}}
    sandboxes:
      - {name: agent, from: [0.0.0.0/0]} # the pod's own address: nobody else reaches its loopback
  confine.nft: |
    define postern = 65532
    define neighbours = { nd-neighbor-solicit, nd-neighbor-advert }

    # An init container can run twice.
    table inet postern_sidecar
    delete table inet postern_sidecar

    table inet postern_sidecar {
      chain steer {
        type nat hook output priority -100
        meta skuid $postern accept
        meta nfproto ipv6 accept
        meta l4proto { tcp, udp } th dport 53 redirect to :5353
        ip daddr != 127.0.0.0/8 meta l4proto tcp redirect to :3129
      }
      chain leave {
        type filter hook output priority 0; policy drop
        meta skuid $postern accept
        tcp dport 9464 drop
        ip daddr 127.0.0.0/8 accept
        ip6 daddr ::1 accept
        # Answers on loopback to a connection that was steered.
        ct status dnat ct direction reply accept
        meta skuid != $postern drop
        # What is left has no owner: the kernel sends it.
        ct state established accept
        icmpv6 type $neighbours accept
      }
      # A connection to the agent from outside would be a way out too.
      chain enter {
        type filter hook input priority 0; policy drop
        iif lo accept
        ct state established,related accept
        tcp dport 9464 accept
        icmpv6 type $neighbours accept
      }
    }
---
apiVersion: v1
kind: Pod
metadata: {name: agent-with-postern}
spec:
  serviceAccountName: postern-sidecar
  restartPolicy: Never
  terminationGracePeriodSeconds: 45
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: confine
      image: postern-confine:local
      imagePullPolicy: Never # a pull of this name would fetch someone else's image
      args: [-f, /etc/postern/confine.nft]
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
      volumeMounts:
        - {name: config, mountPath: /etc/postern, readOnly: true}
    - name: postern
      image: postern:local
      imagePullPolicy: Never
      restartPolicy: Always # starts before the agent, and stops after it
      startupProbe:
        httpGet: {path: /readyz, port: 9464}
        periodSeconds: 1
        failureThreshold: 60
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 512Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/postern, readOnly: true}
        - {name: identity, mountPath: /identity, readOnly: true}
        - {name: state, mountPath: /var/lib/postern}
  containers:
    - name: agent
      image: curlimages/curl:8.14.1
      args: [--include, "https://api.example.com/"]
      envFrom:
        - configMapRef: {name: postern-trust-env}
      # The rules hold only with these: another user id, no way to change it, and neither NET_ADMIN nor NET_RAW.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: trust, mountPath: /trust, readOnly: true}
  volumes:
    - {name: config, configMap: {name: postern-sidecar}}
    - {name: trust, configMap: {name: postern-trust}}
    - {name: state, emptyDir: {}}
    - name: identity
      projected:
        sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3600}
