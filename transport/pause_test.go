//go:build unix

package transport_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/allocrouter/allocrouter/transport"
)

const pausedClientVariable = "TRANSPORT_TEST_PAUSED_CLIENT"

// The client is a child process, which the server stops while it waits for a health
// check. The answer comes just after it wakes, so that its timers are first for certain.
func TestAPausedProcessDoesNotBlameItsPeer(t *testing.T) {
	if address := os.Getenv(pausedClientVariable); address != "" {
		runPausedClient(t, address)
		return
	}
	for name, pausedCheck := range map[string]int32{"while it connects": 1, "while it waits for a slow answer": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			process := make(chan *os.Process, 1)
			resumed := make(chan struct{})
			var checks atomic.Int32
			health := func(_ any, stream grpc.ServerStream) error {
				check := checks.Add(1)
				if check == pausedCheck {
					pause(t, <-process, 1500*time.Millisecond)
					time.Sleep(100 * time.Millisecond)
					close(resumed)
				}
				return stream.SendMsg(&grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING})
			}
			slow := handler(func(ctx context.Context) (string, error) {
				select {
				case <-resumed:
				case <-ctx.Done():
				}
				return "gs", nil
			})

			// With a window that it does not estimate, the server sends nothing but its answers.
			address := slow.over(nil, grpc.UnknownServiceHandler(health), grpc.StaticConnWindowSize(1<<20)).start(t)

			var output bytes.Buffer
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestAPausedProcessDoesNotBlameItsPeer$")
			child.Env = append(os.Environ(), pausedClientVariable+"="+address)
			child.Stdout = &output
			child.Stderr = &output
			if err := child.Start(); err != nil {
				t.Fatal(err)
			}
			process <- child.Process
			if err := child.Wait(); err != nil {
				t.Errorf("the client: %v\n%s", err, &output)
			}
			want(t, "the client was paused", checks.Load() >= pausedCheck, true)
		})
	}
}

func pause(t *testing.T, process *os.Process, span time.Duration) {
	want(t, "stopping the client", process.Signal(syscall.SIGSTOP), nil)
	time.Sleep(span)
	want(t, "waking the client", process.Signal(syscall.SIGCONT), nil)
}

func runPausedClient(t *testing.T, address string) {
	changed := func(err error) { t.Errorf("the endpoint changed: %v", err) }
	e := newPool(t, transport.Config{Connections: 1}).Endpoint(transport.Target{Address: address, Plaintext: true}, changed)
	_, err := allocate(t.Context(), e, time.Second)
	want(t, "error", err, nil)
}
