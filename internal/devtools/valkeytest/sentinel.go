package valkeytest

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
)

const masterSet = "allocrouter"

// Sentinel is a primary and a replica, watched by three Sentinels.
type Sentinel struct {
	Pair
	Sentinels []*Server
}

// StartSentinel runs the five processes until t ends. With a password, the
// Sentinels require another one.
func StartSentinel(t T, options Options) *Sentinel {
	t.Helper()
	s := &Sentinel{}
	s.Primary = Start(t, options)
	s.Replica = Start(t, options)
	s.Replica.Do("REPLICAOF", host, s.Primary.port)
	s.Sync()

	sentinelOptions := Options{TLS: options.TLS, Config: []string{
		fmt.Sprintf("sentinel monitor %s %s %s 2", masterSet, host, s.Primary.port),
		// A split vote is repeated after twice this time.
		fmt.Sprintf("sentinel failover-timeout %s 3000", masterSet),
	}}
	if options.Password != "" {
		sentinelOptions.Password = "sentinel " + options.Password
		authPass := fmt.Sprintf("sentinel auth-pass %s %s", masterSet, strconv.Quote(options.Password))
		sentinelOptions.Config = append(sentinelOptions.Config, authPass)
	}
	for range 3 {
		sentinel := start(t, sentinelOptions, "--sentinel")
		sentinel.waitFor("a Sentinel to find the replica", func() bool { return sentinel.watched("num-slaves") == "1" })
		s.Sentinels = append(s.Sentinels, sentinel)
	}
	return s
}

// URL returns what redisstore.Open needs to follow the primary.
func (s *Sentinel) URL() string {
	query := url.Values{"master_set": {masterSet}}
	for _, sentinel := range s.Sentinels[1:] {
		query.Add("addr", sentinel.Addr())
	}
	first := *s.Sentinels[0]
	if first.options.Password != "" {
		query.Set("sentinel_password", first.options.Password)
		first.options.Password = s.Primary.options.Password
	}
	return first.url(query)
}

// Failover kills the primary, unless it is paused, and waits until the Sentinels
// have promoted the replica. Primary and Replica change places.
func (s *Sentinel) Failover() {
	s.Primary.t.Helper()
	for _, sentinel := range s.Sentinels {
		sentinel.waitFor("the Sentinels to meet", func() bool { return sentinel.watched("num-other-sentinels") == "2" })
	}
	promoted := s.losePrimary()
	// The timeout is short only now, so that a busy machine causes no failover.
	s.setDownAfter("1000")
	s.Sentinels[0].waitFor("the failover", func() bool {
		return !slices.ContainsFunc(s.Sentinels, func(sentinel *Server) bool {
			return sentinel.watched("port") != promoted.port
		})
	})
	s.setDownAfter("30000")
}

func (s *Sentinel) setDownAfter(milliseconds string) {
	for _, sentinel := range s.Sentinels {
		sentinel.Do("SENTINEL", "SET", masterSet, "down-after-milliseconds", milliseconds)
	}
}

// watched returns a field of what a Sentinel knows about the primary.
func (s *Server) watched(field string) string {
	s.t.Helper()
	fields, err := s.Do("SENTINEL", "MASTER", masterSet).AsStrMap()
	check(s.t, err)
	return fields[field]
}
