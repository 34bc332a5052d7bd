// Package hostport reads an allocation endpoint as policies spell it.
package hostport

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const hostCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

// Normalize returns endpoint as host:port, with port 443 unless it has one.
func Normalize(endpoint string) (string, error) {
	if strings.Contains(endpoint, "/") {
		return "", fmt.Errorf("%q is not host or host:port: leave out the scheme and the path", endpoint)
	}
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil {
		host, port = endpoint, "443"
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		}
	}
	if _, err := netip.ParseAddr(host); err != nil && (host == "" || strings.Trim(host, hostCharacters) != "") {
		return "", fmt.Errorf("%q is not host or host:port", endpoint)
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", fmt.Errorf("%q does not have a port from 1 to 65535", endpoint)
	}
	return net.JoinHostPort(host, port), nil
}
