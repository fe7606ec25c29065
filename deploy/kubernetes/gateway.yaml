# Replicas of Postern for every pod in the namespace "agents". See docs/deploy.md for what to change.
apiVersion: v1
kind: Namespace
metadata:
  name: postern
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: postern, namespace: postern}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: postern, namespace: postern}
data:
  postern.yaml: |
    listen:
      proxy: "[::]:3128"
      metrics: "[::]:9464"
    state_dir: /var/lib/postern
    vault:
      address: https://vault.example.com:8200
      auth: {kubernetes: {role: postern}}
    ca: {vault: {path: pki}} # one root for all replicas
    store:
      redis: rediss://redis.example.com:6379
      password: {vault: {path: secret/postern/redis, field: password}}
    routes:
      - host: api.example.com
        credential: {vault: {path: secret/agents/example, field: key}}
    sandboxes:
      - name: agents
        jwt:
          issuer: https://kubernetes.default.svc.cluster.local
          audience: postern
          subject: "system:serviceaccount:agents:*"
          jwks_file: /etc/postern-jwks/jwks.json
---
apiVersion: apps/v1
kind: StatefulSet # so that each replica keeps its audit file
metadata: {name: postern, namespace: postern}
spec:
  replicas: 2
  serviceName: postern
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: postern}
  template:
    metadata:
      labels: {app: postern}
    spec:
      serviceAccountName: postern
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: postern}
      containers:
        - name: postern
          image: postern:local
          imagePullPolicy: Never # a pull of this name would fetch someone else's image
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 15
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until every node has stopped sending new connections
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Whole folders: a subPath would never be updated.
            - {name: config, mountPath: /etc/postern, readOnly: true}
            - {name: jwks, mountPath: /etc/postern-jwks, readOnly: true}
            - {name: state, mountPath: /var/lib/postern}
      volumes:
        - {name: config, configMap: {name: postern}}
        - {name: jwks, configMap: {name: postern-jwks}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: postern, namespace: postern}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: postern}
---
apiVersion: v1
kind: Service
metadata: {name: postern, namespace: postern}
spec:
  clusterIP: 10.96.0.128 # fixed, because agents get no DNS: the cluster's would carry data out
  selector: {app: postern}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postern, namespace: postern}
spec:
  podSelector:
    matchLabels: {app: postern}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: agents}
      ports: [{port: 3128}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9464}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels: {pod-security.kubernetes.io/enforce: restricted} # no hostNetwork, which a NetworkPolicy does not bind
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-postern, namespace: agents}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: postern}
          podSelector:
            matchLabels: {app: postern}
      ports: [{port: 3128}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: agents}
automountServiceAccountToken: false
