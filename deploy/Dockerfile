# From the repository's root:
#   docker build -f deploy/Dockerfile -t postern:local .
#   docker build -f deploy/Dockerfile -t postern-confine:local --target confine .

# The sidecar's init container.
FROM debian:trixie-slim AS confine
RUN apt-get update && apt-get install -y --no-install-recommends nftables && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["/usr/sbin/nft"]

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/postern ./cmd/postern && mkdir /out/empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/postern /usr/bin/postern
# A new Docker volume takes the owner of the folder that it covers.
COPY --from=build --chown=65532:65532 /out/empty /var/lib/postern
COPY --from=build --chown=65532:65532 /out/empty /trust
USER 65532:65532
ENV POSTERN_CONFIG=/etc/postern/postern.yaml
ENTRYPOINT ["/usr/bin/postern"]
CMD ["serve"]
