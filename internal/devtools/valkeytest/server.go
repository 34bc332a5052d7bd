// Package valkeytest runs real Valkey servers on loopback, for tests and tools.
//
// It runs the valkey-server on the PATH, or the program that VALKEY_SERVER
// names, which may be a redis-server.
package valkeytest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// T is the part of testing.TB that the package uses, so that a tool can stand
// in for a test. Fatalf and Skipf must not return.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Options describe a server.
type Options struct {
	// Password is required of the default user.
	Password string
	// TLS makes the server speak only TLS, and require a client certificate.
	TLS bool
	// Config holds more lines for its configuration file.
	Config []string
}

// Server is one process. Its methods are not safe for concurrent use.
type Server struct {
	t       T
	options Options
	dir     string
	port    string
	args    []string
	process *os.Process
	exited  chan struct{}
	paused  bool
}

const (
	host       = "127.0.0.1"
	configFile = "server.conf"
	logFile    = "server.log"
	socketFile = "admin.sock"
	// waitTimeout outlasts the 30 s for which a stalled Sentinel stops acting.
	waitTimeout = time.Minute
)

// Start runs a server until t ends. It skips t if there is no program to run.
func Start(t T, options Options) *Server {
	t.Helper()
	return start(t, options)
}

func start(t T, options Options, args ...string) *Server {
	t.Helper()
	if _, err := exec.LookPath(program()); err != nil {
		t.Skipf("%v", err)
	}
	// A test's own folder can be too long a path for a Unix socket.
	dir, err := os.MkdirTemp("", "valkey")
	check(t, err)
	s := &Server{t: t, options: options, dir: dir, args: args}
	t.Cleanup(func() {
		s.Kill()
		_ = os.RemoveAll(dir)
	})
	if options.TLS {
		s.writeCertificates()
	}
	// Somebody else may take the port before the server does.
	for range 5 {
		s.port = freePort()
		s.writeFile(configFile, []byte(s.config()))
		err = s.launch()
		if err == nil {
			break
		}
	}
	check(t, err)
	return s
}

func program() string { return cmp.Or(os.Getenv("VALKEY_SERVER"), "valkey-server") }

// freePort stays below the ports that the system gives to outgoing connections,
// so that a restarted server finds its port free. So does a Cluster node's
// second port, which is 10,000 higher.
func freePort() string {
	var port string
	for range 100 {
		port = strconv.Itoa(11000 + rand.IntN(10000))
		listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
		if err == nil {
			listener.Close()
			break
		}
	}
	return port
}

func (s *Server) config() string {
	lines := []string{
		"bind " + host,
		"logfile " + logFile,
		"unixsocket " + strconv.Quote(s.path(socketFile)),
		`save ""`,
		"repl-diskless-sync-delay 0",
	}
	if s.options.TLS {
		lines = append(lines, s.tlsConfig()...)
	} else {
		lines = append(lines, "port "+s.port)
	}
	if s.options.Password != "" {
		quoted := strconv.Quote(s.options.Password)
		lines = append(lines, "requirepass "+quoted, "masterauth "+quoted)
	}
	return strings.Join(append(lines, s.options.Config...), "\n") + "\n"
}

// launch starts the process, and waits until it answers or exits.
func (s *Server) launch() error {
	cmd := exec.Command(program(), append([]string{s.path(configFile)}, s.args...)...)
	cmd.Dir = s.dir
	var output strings.Builder
	cmd.Stderr = &output
	// A child that is saving a snapshot may outlive the server.
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	s.process = cmd.Process
	s.exited = exited
	s.paused = false

	s.waitFor("the server to start", func() bool {
		_, err := s.try("PING")
		return err == nil || s.hasExited()
	})
	if s.hasExited() {
		return fmt.Errorf("%s exited:\n%s%s", program(), output.String(), s.log())
	}
	return nil
}

func (s *Server) hasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return net.JoinHostPort(host, s.port) }

// URL returns what redisstore.Open needs to reach the server.
func (s *Server) URL() string { return s.url(url.Values{}) }

func (s *Server) url(query url.Values) string {
	u := url.URL{Scheme: "redis", Host: s.Addr()}
	if s.options.Password != "" {
		u.User = url.UserPassword("", s.options.Password)
	}
	if s.options.TLS {
		u.Scheme = "rediss"
		query.Set("ca_file", s.path(caFile))
		query.Set("cert_file", s.path(clientCertFile))
		query.Set("key_file", s.path(clientKeyFile))
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

// Kill ends the server without saving anything.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
	}
}

// Restart kills the server and starts it on the same port, with what it held
// at the last Do("SAVE").
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	check(s.t, s.launch())
}

// Pause freezes the server. It still accepts connections, and answers none.
func (s *Server) Pause() {
	s.t.Helper()
	check(s.t, s.process.Signal(pauseSignal))
	s.paused = true
}

// Resume ends a Pause.
func (s *Server) Resume() {
	s.t.Helper()
	check(s.t, s.process.Signal(resumeSignal))
	s.paused = false
}

// Do runs a command, which must succeed.
func (s *Server) Do(command ...string) *valkey.ValkeyMessage {
	s.t.Helper()
	reply, err := s.try(command...)
	if err != nil {
		s.t.Fatalf("%s: %v", strings.Join(command, " "), err)
	}
	return &reply
}

// Text runs a command whose reply is a string.
func (s *Server) Text(command ...string) string {
	s.t.Helper()
	text, err := s.Do(command...).ToString()
	check(s.t, err)
	return text
}

// Info returns a field of INFO, or "" if there is none.
func (s *Server) Info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Text("INFO", "all"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// try uses the Unix socket, where nothing but this server can answer.
func (s *Server) try(command ...string) (valkey.ValkeyMessage, error) {
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{s.path(socketFile)},
		DialCtxFn: func(ctx context.Context, path string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", path)
		},
		Password:          s.options.Password,
		ForceSingleClient: true,
		DisableCache:      true,
		DisableRetry:      true,
		PipelineMultiplex: -1,
	})
	if err != nil {
		return valkey.ValkeyMessage{}, err
	}
	defer client.Close()
	return client.Do(context.Background(), client.B().Arbitrary(command...).Build()).ToMessage()
}

func (s *Server) waitFor(what string, done func() bool) {
	s.t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for !done() {
		if time.Now().After(deadline) {
			s.t.Fatalf("timed out waiting for %s:\n%s", what, s.log())
		}
		time.Sleep(25 * time.Millisecond)
	}
}

func (s *Server) log() []byte {
	log, _ := os.ReadFile(s.path(logFile))
	return log
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) writeFile(name string, data []byte) {
	s.t.Helper()
	check(s.t, os.WriteFile(s.path(name), data, 0o600))
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("valkeytest: %v", err)
	}
}
