package main

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/server"
)

// listen opens every port before anything slow, so that one that is taken ends the process at once.
func listen(f *flags) (on server.Listeners, admin net.Listener, err error) {
	on.GRPC, err = openPort(f.bind, "grpc-port", f.grpcPort)
	if err != nil {
		return on, nil, err
	}
	if on.GRPC != nil && f.httpPort == f.grpcPort {
		on.REST = on.GRPC
		slog.Info("listening", "flag", "http-port", "address", on.REST.Addr().String())
	} else {
		on.REST, err = openPort(f.bind, "http-port", f.httpPort)
	}
	if err != nil {
		return on, nil, err
	}
	on.Health, err = openPort(f.bind, "health-port", f.healthPort)
	if err != nil {
		return on, nil, err
	}
	admin, err = openPort(f.bind, "admin-port", f.adminPort)
	return on, admin, err
}

// openPort returns nil for a port that is off.
func openPort(bind, flag string, port int) (net.Listener, error) {
	if port < 0 {
		return nil, nil
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(strings.Trim(bind, "[]"), strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("cannot listen on port %d (set by --%s, on --bind %q): %w", port, flag, bind, err)
	}
	slog.Info("listening", "flag", flag, "address", listener.Addr().String())
	low, high := ephemeralRange()
	if low <= port && port <= high {
		slog.Warn("the port is in the ephemeral range, so an outgoing connection may hold it at the next start",
			"flag", flag, "port", port, "range", fmt.Sprintf("%d-%d", low, high))
	}
	return listener, nil
}

func ephemeralRange() (low, high int) {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &low, &high); err != nil {
		return 49152, 65535 // macOS and Windows
	}
	return low, high
}
