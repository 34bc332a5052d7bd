// Package hostport reads an allocation endpoint as policies spell it.
package hostport

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

var (
	hostName = regexp.MustCompile(`^[\w.-]+$`)
	// Agones hands an endpoint to gRPC, whose own syntax therefore works there.
	// Without the slashes, dns:8443 is still a host and a port.
	grpcTarget = regexp.MustCompile(`^(?i:dns|passthrough):(?:///)?(.*\D.*)$`)
)

// Normalize returns endpoint as host:port, with port 443 unless it has one.
// It takes gRPC's dns:///host:port and passthrough:///host:port too.
func Normalize(endpoint string) (string, error) {
	address := grpcTarget.ReplaceAllString(endpoint, "$1")
	if strings.HasPrefix(strings.ToLower(endpoint), "dns://") && strings.HasPrefix(address, "//") {
		return "", fmt.Errorf("%q names a DNS server, and only the system's can be used: write dns:///host:port", endpoint)
	}
	if strings.Contains(address, "/") {
		return "", fmt.Errorf("%q is not host or host:port: leave out the scheme and the path", endpoint)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = withoutBrackets(address)
		port = "443"
	}
	if !isHost(host) {
		return "", fmt.Errorf("%q is not host or host:port", endpoint)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", fmt.Errorf("%q does not have a port from 1 to 65535", endpoint)
	}
	return net.JoinHostPort(host, port), nil
}

func withoutBrackets(host string) string {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		return host[1 : len(host)-1]
	}
	return host
}

func isHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostName.MatchString(host)
}
