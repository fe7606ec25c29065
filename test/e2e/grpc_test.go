package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/postern-proxy/postern/test/rig"
)

func TestGRPCKeepsItsStatusAndDuplex(t *testing.T) {
	lab, server := parallelLab(t), grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	api, proxy := serve(lab, server.ServeHTTP, lab.Key())
	conn := dialGRPC(t, proxy, api)

	_, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: "missing"})
	rig.Equal(t, fmt.Sprint("the status of ", err), status.Code(err), codes.NotFound)
	rig.Equal(t, "Authorization", api.Last().Header.Get("Authorization"), bearer)

	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	rig.Check(t, err)
	for _, word := range []string{"first", "second", rig.Secret} {
		rig.Check(t, stream.Send(&reflectionpb.ServerReflectionRequest{Host: word, MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
		reply, err := stream.Recv()
		rig.Check(t, err)
		rig.Equal(t, word+" came back", reply.GetValidHost() == word, word != rig.Secret)
	}
	rig.Check(t, stream.CloseSend())
	_, err = stream.Recv()
	rig.Equal(t, "the stream's end", err, io.EOF)
}

// A gRPC server that fails before any message sends one HEADERS frame, which must also end the stream.
func TestGRPCTrailersOnlyAnswerKeepsItsStatus(t *testing.T) {
	lab := parallelLab(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	leaf := lab.CA.Leaf("127.0.0.1")
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&leaf)))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	api := &rig.Origin{Host: listener.Addr().String()}
	conn := dialGRPC(t, lab.Start(routes(api.Route(lab.Key()))), api)
	for service, want := range map[string]codes.Code{"missing": codes.NotFound, "": codes.OK} {
		_, err = healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: service})
		rig.Equal(t, fmt.Sprint("the status of ", err), status.Code(err), want)
	}
}

func dialGRPC(t *testing.T, proxy *rig.Proxy, api *rig.Origin) *grpc.ClientConn {
	tunnel := proxy.Connect(api.Host)
	conn, err := grpc.NewClient("passthrough:///"+api.Host,
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(proxy.Roots, "")),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return tunnel, nil }))
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
