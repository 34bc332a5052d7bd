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
	low, high := ephemeralRange()
	for _, p := range []struct {
		flag   string
		number int
		into   *net.Listener
	}{{"grpc-port", f.grpcPort, &on.GRPC}, {"http-port", f.httpPort, &on.REST}, {"health-port", f.healthPort, &on.Health}, {"admin-port", f.adminPort, &admin}} {
		if p.number < 0 {
			continue
		}
		if p.into == &on.REST && f.httpPort == f.grpcPort {
			on.REST = on.GRPC
		} else if *p.into, err = net.Listen("tcp", net.JoinHostPort(strings.Trim(f.bind, "[]"), strconv.Itoa(p.number))); err != nil {
			return on, nil, fmt.Errorf("cannot listen on port %d (set by --%s, on --bind %q): %w", p.number, p.flag, f.bind, err)
		}
		slog.Info("listening", "flag", p.flag, "address", (*p.into).Addr().String())
		if low <= p.number && p.number <= high {
			slog.Warn("the port is in the ephemeral range, so an outgoing connection may hold it at the next start",
				"flag", p.flag, "port", p.number, "range", fmt.Sprintf("%d-%d", low, high))
		}
	}
	return on, admin, nil
}

func ephemeralRange() (low, high int) {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &low, &high); err != nil {
		return 49152, 65535 // macOS and Windows
	}
	return low, high
}
