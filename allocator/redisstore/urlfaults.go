package redisstore

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

// The errors in this file quote nothing from the URL, any part of which may be a piece of the password.

const (
	urlForm      = "redis://[user:password@]host[:port][/database]"
	encodingHint = "percent-encode the punctuation in a password"
	severalHosts = "it names several hosts; give the others as addr parameters, one in each"
)

// textFaults are the usual ways in which a text is not a URL. The first that matches is reported.
var textFaults = []struct {
	pattern *regexp.Regexp
	fault   string
}{
	{regexp.MustCompile(`[\r\n]`), "it has more than one line"},
	{regexp.MustCompile("^[\"'`“‘]"), "it is in quotes, which are not part of a URL"},
	{regexp.MustCompile(`\$[({][A-Z_]{3}\w*[)}]`), "it holds the name of a variable that was not replaced by its value"},
	{regexp.MustCompile(`(?i)^[\w+-]*sentinel:`), "write Sentinels as redis://host:26379?master_set=NAME"},
	{regexp.MustCompile(`(?i)^([\w+-]*(unix|socket):|/)`), "a Unix socket is not supported; give a host and a port"},
	{regexp.MustCompile(`(?i)^[^/]*[=\s]["']?(redis|valkey)s?://`), "there is text before the URL; give the URL alone"},
	{regexp.MustCompile(`^[^/]*[,;]\s*\w+=`), "it is a connection string; write it as " + urlForm + ", with rediss:// for TLS"},
}

var validScheme = regexp.MustCompile(`(?i)^(redis|valkey)s?://`)

// checkText finds the faults for which net/url has no word, or one that would quote the password.
func checkText(raw string) error {
	for _, known := range textFaults {
		if known.pattern.MatchString(raw) {
			return errors.New(known.fault)
		}
	}
	if !validScheme.MatchString(raw) {
		return errors.New("it must start with redis://, rediss://, valkey:// or valkeys://")
	}
	_, rest, _ := strings.Cut(raw, "://")
	credentialsEnd := strings.LastIndex(rest, "@") + 1
	credentials, rest := rest[:credentialsEnd], rest[credentialsEnd:]
	_, err := url.Parse("redis://" + credentials + "host")
	switch {
	case err != nil, strings.ContainsAny(credentials, "/?#"), strings.Contains(rest, "#"):
		return errors.New("there is a space, #, ?, /, @ or % out of place; " + encodingHint)
	case strings.Count(rest, "?") > 1, strings.Contains(rest, ";"):
		return errors.New("start the parameters with one ?, and separate them with &")
	}
	host, _, _ := strings.Cut(strings.ReplaceAll(rest, "?", "/"), "/")
	return checkHost(host)
}

var hostAndPort = regexp.MustCompile(`^(\[[\w:.%]+\]|[\pL\d_.-]*)(?::(.*))?$`)

func checkHost(address string) error {
	parts := hostAndPort.FindStringSubmatch(address)
	switch {
	case strings.Contains(address, ","):
		return errors.New(severalHosts)
	case strings.ContainsAny(address, " \t"):
		return errors.New("there is a space in or after the host")
	case parts == nil:
		return errors.New("the host is neither a name nor an IP address")
	case strings.Contains(parts[2], ":"):
		return errors.New("the host has several colons; give one port, and put an IPv6 address in brackets")
	case parts[1] == "":
		return errors.New("it names no host")
	case parts[2] == "":
		return nil
	}
	if port, err := strconv.ParseUint(parts[2], 10, 16); err != nil || port == 0 {
		return errors.New("the port is not a number from 1 to 65535; want " + urlForm)
	}
	return nil
}

// foreignParameters are what other clients call the settings that are written differently here.
var foreignParameters = []struct {
	pattern *regexp.Regexp
	fix     string
}{
	{regexp.MustCompile(`(?i)^(db|database)$`), "give the database in the path, as in redis://host/2"},
	{regexp.MustCompile(`(?i)^(user(name)?|pass(word)?|auth)$`), "give the credentials before the host, as user:password@"},
	{regexp.MustCompile(`(?i)^(ssl|tls)$`), "choose TLS by the scheme, rediss:// or redis://"},
	{regexp.MustCompile(`(?i)master|^service_?name$`), "name the Sentinels' primary in master_set"},
}

func unknownParameterError(name string) error {
	unknown := fmt.Errorf("a parameter is not one of %s", strings.Join(parameters, ", "))
	for _, foreign := range foreignParameters {
		if foreign.pattern.MatchString(name) {
			return fmt.Errorf("%w; %s", unknown, foreign.fix)
		}
	}
	if nearest := spelling.Nearest(name, parameters...); nearest != "" {
		return fmt.Errorf("%w; did you mean %q?", unknown, nearest)
	}
	return unknown
}
