# A sandbox for gateway.yaml. Put your agent in place of curl.
apiVersion: v1
kind: Pod
metadata: {name: agent, namespace: agents}
spec:
  serviceAccountName: agent
  restartPolicy: Never
  activeDeadlineSeconds: 3300 # the token is read once, so the pod ends before it does
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: curlimages/curl:8.14.1
      command:
        - sh
        - -c
        - |
          https_proxy="http://agent:$(cat /identity/token)@10.96.0.128:3128"
          export https_proxy HTTPS_PROXY="$https_proxy"
          exec curl --include https://api.example.com/
      envFrom:
        - configMapRef: {name: postern-trust-env}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: identity, mountPath: /identity, readOnly: true}
        - {name: trust, mountPath: /trust, readOnly: true}
  volumes:
    - {name: trust, configMap: {name: postern-trust}}
    - name: identity
      projected:
        sources:
          - serviceAccountToken: {path: token, audience: postern, expirationSeconds: 3600}
