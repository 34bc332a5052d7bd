package controlplane

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
)

type process struct {
	cmd *exec.Cmd
	// running ends when the process has exited.
	running context.Context
}

// startProcess runs program in dir, and keeps its output in a file there.
func startProcess(dir, program string, args ...string) (*process, error) {
	log, err := os.Create(filepath.Join(dir, program+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Stdout = log
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = cmd.Wait()
		exited()
	}()
	return &process{cmd: cmd, running: running}, nil
}

func (p *process) stop() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.running.Done()
	}
}
