package rig

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
)

// ServerProgram is the name of the server's binary.
const ServerProgram = "allocator-server"

// LogLine holds the fields of the server's log that the rig's users read.
type LogLine struct {
	Level, Msg, Error string
	Flag, Address     string
	State, Attempt    string
	Server            string
	// Text is the whole line.
	Text string `json:"-"`
}

// parseLogLine reports a line that is not JSON, such as a panic's, as an error.
func parseLogLine(text []byte) LogLine {
	line := LogLine{Text: string(text)}
	if json.Unmarshal(text, &line) != nil {
		return LogLine{Level: "ERROR", Msg: string(text)}
	}
	return line
}

// Server is a running allocator-server.
type Server struct {
	// Address serves both gRPC and REST.
	Address             string
	AdminURL, HealthURL string
	AutoscalerAddress   string
	PID                 int

	command  *exec.Cmd
	logEnded chan struct{}
}

// ServerFlags make the server read the rig's files and listen on free loopback ports.
func (r *Rig) ServerFlags() []string {
	return []string{
		"--policies=" + r.Path(Manifests),
		"--tls-dir=" + r.Path("tls"),
		"--client-ca-dir=" + r.Path("client-ca"),
		"--bind=127.0.0.1",
		"--grpc-port=0",
		"--http-port=0",
		"--health-port=0",
		"--admin-port=0",
	}
}

// ServerCommand runs the server with [Rig.ServerFlags] and the flags given.
func (r *Rig) ServerCommand(flags ...string) *exec.Cmd {
	command := exec.Command(r.Path(ServerProgram), append(r.ServerFlags(), flags...)...)
	command.Env = append([]string{"GOGC=400", "GOMEMLIMIT=400MiB"}, command.Environ()...) // as our manifests set them
	return command
}

// StartServer calls [Start] with [Rig.ServerCommand].
func (r *Rig) StartServer(logged func(LogLine), flags ...string) (*Server, error) {
	return Start(r.ServerCommand(flags...), logged)
}

// Start starts a server and waits until it is ready. logged is called with each line of its log from then on.
func Start(command *exec.Cmd, logged func(LogLine)) (*Server, error) {
	log, err := command.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	s := &Server{PID: command.Process.Pid, command: command, logEnded: make(chan struct{})}
	lines := bufio.NewScanner(log)
	if err := s.readUntilReady(lines); err != nil {
		return nil, errors.Join(err, command.Wait())
	}
	go func() {
		defer close(s.logEnded)
		for lines.Scan() {
			logged(parseLogLine(lines.Bytes()))
		}
	}()
	return s, nil
}

func (s *Server) readUntilReady(lines *bufio.Scanner) error {
	var line LogLine
	for lines.Scan() {
		line = parseLogLine(lines.Bytes())
		if line.Msg == "ready" {
			return nil
		}
		switch line.Flag {
		case "grpc-port":
			s.Address = line.Address
		case "health-port":
			s.HealthURL = "http://" + line.Address
		case "autoscaler-port":
			s.AutoscalerAddress = line.Address
		case "admin-port":
			s.AdminURL = "http://" + line.Address
		}
	}
	return fmt.Errorf("the server did not start: %s %s", line.Msg, line.Error)
}

// Stop sends SIGTERM, and returns an error unless the server then exits with 0.
func (s *Server) Stop() error {
	err := s.command.Process.Signal(syscall.SIGTERM)
	<-s.logEnded
	return errors.Join(err, s.command.Wait())
}

// Kill sends SIGKILL, and returns when the server's log has been read to its end.
func (s *Server) Kill() error {
	err := s.command.Process.Kill()
	<-s.logEnded
	_ = s.command.Wait() // it says only that the server was killed
	return err
}
