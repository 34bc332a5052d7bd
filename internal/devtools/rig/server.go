package rig

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
)

// LogLine holds the fields of the server's log that the rig's users read.
type LogLine struct {
	Level, Msg, Error string
	Flag, Address     string
	State, Attempt    string
}

// Server is a running allocator-server.
type Server struct {
	Address, AdminURL string
	PID               int
	command           *exec.Cmd
	logEnded          chan struct{}
}

// StartServer starts the server on free ports and waits until it is ready.
// logged is called with each line of its log from then on.
func (r *Rig) StartServer(logged func(LogLine), flags ...string) (*Server, error) {
	command := exec.Command(r.Path("allocator-server"), append([]string{
		"--policies", r.Path(Manifests), "--tls-dir", r.Path("tls"), "--client-ca-dir", r.Path("client-ca"),
		"--bind=127.0.0.1", "--grpc-port=0", "--http-port=0", "--health-port=0", "--admin-port=0",
	}, flags...)...)
	log, err := command.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(log)
	next := func() (line LogLine) {
		if json.Unmarshal(lines.Bytes(), &line) != nil {
			line = LogLine{Level: "ERROR", Msg: lines.Text()}
		}
		return line
	}
	s := &Server{PID: command.Process.Pid, command: command, logEnded: make(chan struct{})}
	var line LogLine
	for line.Msg != "ready" {
		if !lines.Scan() {
			return nil, errors.Join(fmt.Errorf("the server did not start: %s %s", line.Msg, line.Error), command.Wait())
		}
		switch line = next(); line.Flag {
		case "grpc-port":
			s.Address = line.Address
		case "admin-port":
			s.AdminURL = "http://" + line.Address
		}
	}
	go func() {
		defer close(s.logEnded)
		for lines.Scan() {
			logged(next())
		}
	}()
	return s, nil
}

// Stop sends SIGTERM, and returns an error unless the server then exits with 0.
func (s *Server) Stop() error {
	err := s.command.Process.Signal(syscall.SIGTERM)
	<-s.logEnded
	return errors.Join(err, s.command.Wait())
}
