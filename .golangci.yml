version: "2"

run:
  build-tags: [endurance, soak]

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - misspell
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (net/http.ResponseWriter).Write
    errorlint:
      errorf: false # a cause is often left unwrapped on purpose
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        rules-opens-no-socket:
          files: ["**/rules/*.go", "!$test"]
          deny:
            - {pkg: crypto/tls, desc: rules opens no socket}
            - {pkg: os/exec, desc: rules opens no socket}
            - {pkg: syscall, desc: rules opens no socket}
            - {pkg: golang.org/x/sys, desc: rules opens no socket}
            - {pkg: github.com/miekg/dns, desc: rules opens no socket}
        only-vaultcreds-talks-to-vault:
          files: ["!**/vaultcreds/*.go", "!**/internal/testenv/*.go", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/hashicorp/vault, desc: only vaultcreds talks to Vault}
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(net|tls|dns|websocket)\.Dial.*$
          msg: only resolver dials, and only for a Grant
        - pattern: ^(syscall|unix)\.Connect$
          msg: only resolver dials, and only for a Grant
        - pattern: ^(net\.(Lookup.*|Resolve.*|DefaultResolver)|dns\.(Client|Exchange.*))$
          msg: only resolver dials or looks up names, and only for a Grant
        - pattern: ^(http\.(Client|DefaultClient|DefaultTransport|Transport|Get|Head|Post|PostForm)|http2\.Transport|httputil\.(ReverseProxy|NewSingleHostReverseProxy))$
          msg: only resolver dials, and an HTTP client would dial by itself
        - pattern: ^(net|http)\.(Listen(AndServe.*|Config|IP|MulticastUDP|Packet|TCP|UDP|Unix|Unixgram)?|File(Conn|Listener|PacketConn))$
          msg: rules opens no socket
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path: (_test\.go$|^test/|^internal/testenv/)
      - linters: [forbidigo]
        path: ^(resolver|vaultcreds)/
        text: only resolver dials
      - linters: [forbidigo] # Postern's own services, which the operator names
        path: ^internal/(jwtcheck|ownclient|signin|webhook)/
        text: an HTTP client would dial by itself
      - linters: [forbidigo]
        path-except: ^rules/
        text: rules opens no socket

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
