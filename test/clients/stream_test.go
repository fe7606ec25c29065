//go:build linux

package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

// streamSeconds is past the default timeout of a call, which the preset must raise.
const streamSeconds = 32

func TestAnthropicSDKStreamsPastTheDefaultTimeout(t *testing.T) {
	j, node := newJob(t), program(t, "node")
	modules := testenv.NodeModules(t, "@anthropic-ai/sdk")
	rig.Check(t, os.CopyFS(filepath.Join(j.work, "node_modules"), os.DirFS(modules)))
	api := j.demand("api.example.com", "X-Api-Key", rig.Secret, func(w http.ResponseWriter, r *http.Request) {
		streamMessage(w, r)
		if _, err := os.Stat(filepath.Join(j.work, "first-text")); err != nil {
			t.Error("the SDK got no text while the stream was open")
		}
	})
	j.allow(api, "preset: anthropic")
	wait := j.start(node, j.script("messages.mjs"), api.URL)
	t.Parallel() // only now, so that the stream runs while the other tests do
	wait().want(strings.Repeat("tick ", streamSeconds) + "end_turn")
	rig.Equal(t, "requests", len(api.Requests()), 1)
}

// streamMessage answers as the Messages API does, with one word a second.
func streamMessage(w http.ResponseWriter, r *http.Request) {
	event := func(kind, fields string) {
		rig.Send(w, fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, fields))
	}
	w.Header().Set("Content-Type", "text/event-stream")
	event("message_start", `,"message":{"id":"msg_1","type":"message","role":"assistant","model":"test-model","content":[],"usage":{"input_tokens":1,"output_tokens":0}}`)
	event("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`)
	for range streamSeconds {
		event("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":"tick "}`)
		select {
		case <-time.After(time.Second):
		case <-r.Context().Done():
			return
		}
	}
	event("content_block_stop", `,"index":0`)
	event("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}`)
	event("message_stop", "")
}

// grpcClientFlag turns this test binary into a gRPC client.
const grpcClientFlag = "-grpc-client"

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != grpcClientFlag {
		os.Exit(m.Run())
	}
	if err := converse(os.Args[2]); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// converse waits for each answer before it sends again, and returns how the stream ended.
func converse(target string) error {
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(credentials.NewTLS(nil)))
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(context.Background())
	if err != nil {
		return err
	}
	for _, word := range []string{"one", "two", "three"} {
		request := &reflectionpb.ServerReflectionRequest{Host: word, MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}
		_ = stream.Send(request) // Recv gives the cause of a failure
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		fmt.Println(reply.GetValidHost())
	}
	_ = stream.CloseSend()
	_, err = stream.Recv()
	return err
}

func TestGRPCStreamsBothWays(t *testing.T) {
	t.Parallel()
	j, server := newJob(t), grpc.NewServer()
	reflection.Register(server)
	api := j.demand("grpc.example.com", "Authorization", bearer, server.ServeHTTP)
	j.allow(api)
	self, err := os.Executable()
	rig.Check(t, err)
	j.run(reachable(t, self, j.work), grpcClientFlag, api.Host).want("one\ntwo\nthree\n")
}
