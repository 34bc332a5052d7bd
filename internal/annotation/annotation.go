// Package annotation spells a policy's TLS and steering settings as
// annotations, alike in files and in Kubernetes.
package annotation

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/internal/spelling"
)

const (
	prefix              = "allocrouter"
	serverName          = prefix + "/server-name"
	chainOnly           = prefix + "/chain-only"
	noClientCertificate = prefix + "/no-client-certificate"
	plaintext           = prefix + "/plaintext"
	rampUp              = prefix + "/ramp-up"
	maxShare            = prefix + "/max-share"
	maxLatency          = prefix + "/max-latency"
)

var known = []string{serverName, chainOnly, noClientCertificate, plaintext, rampUp, maxShare, maxLatency}

// Settings is all that annotations can say.
type Settings struct {
	TLS
	Steering
}

// TLS converts to and from policy.TLS, whose package imports this one.
type TLS struct {
	ServerName                                string
	ChainOnly, NoClientCertificate, Plaintext bool
}

// Steering converts to and from policy.Steering.
type Steering struct {
	RampUp     time.Duration
	MaxShare   float64
	MaxLatency time.Duration
}

// Ours reports whether key is meant for this library, even if misspelt.
func Ours(key string) bool {
	domain, _, hasDomain := strings.Cut(key, "/")
	owner, _, _ := strings.Cut(domain, ".")
	if hasDomain && spelling.Nearest(owner, prefix) != "" {
		return true
	}
	return spelling.Nearest(key, known...) != ""
}

// Set applies an annotation that is Ours. An empty one, as a template leaves it, is absent.
func (s *Settings) Set(key, value string) (err error) {
	if value == "" && slices.Contains(known, key) {
		return nil
	}
	switch key {
	case serverName:
		s.ServerName = value
	case chainOnly:
		s.ChainOnly, err = parseSwitch(value)
	case noClientCertificate:
		s.NoClientCertificate, err = parseSwitch(value)
	case plaintext:
		s.Plaintext, err = parseSwitch(value)
	case rampUp:
		s.RampUp, err = parseDuration(value)
	case maxShare:
		s.MaxShare, err = parseShare(value)
	case maxLatency:
		s.MaxLatency, err = parseDuration(value)
	default:
		err = fmt.Errorf("unknown annotation: %s", spelling.Hint(key, known...))
	}
	return err
}

// Map returns the annotations that ask for s.
func (s Settings) Map() map[string]string {
	annotations := map[string]string{}
	add := func(on bool, key, value string) {
		if on {
			annotations[key] = value
		}
	}
	add(s.ServerName != "", serverName, s.ServerName)
	add(s.ChainOnly, chainOnly, "true")
	add(s.NoClientCertificate, noClientCertificate, "true")
	add(s.Plaintext, plaintext, "true")
	add(s.RampUp != 0, rampUp, s.RampUp.String())
	add(s.MaxShare != 0, maxShare, FormatShare(s.MaxShare))
	add(s.MaxLatency != 0, maxLatency, s.MaxLatency.String())
	return annotations
}

// FormatShare writes a fraction as a percentage.
func FormatShare(share float64) string {
	percent := math.Round(share*1e14) / 1e12 // 0.07 * 100 is 7.000000000000001
	return strconv.FormatFloat(percent, 'f', -1, 64) + "%"
}

func parseSwitch(value string) (bool, error) {
	on := strings.EqualFold(value, "true")
	if !on && !strings.EqualFold(value, "false") {
		return false, errors.New(`must be "true" or "false"`)
	}
	return on, nil
}

func parseDuration(value string) (time.Duration, error) {
	duration, err := time.ParseDuration(strings.TrimSpace(value))
	if err != nil || duration < 0 {
		return 0, errors.New(`must be a time with its unit, such as "500ms", "2s" or "5m"; "0s" is off`)
	}
	return duration, nil
}

// The percent sign is required: a bare 0.5 could be half, or half a percent.
var percentage = regexp.MustCompile(`^([0-9]*\.?[0-9]+)\p{Zs}*%$`)

func parseShare(value string) (float64, error) {
	match := percentage.FindStringSubmatch(strings.TrimSpace(value))
	if match == nil {
		return 0, errors.New(`must be a percentage with its % sign, such as "5%" or "0.5%"`)
	}
	share, err := strconv.ParseFloat(match[1]+"e-2", 64)
	if err != nil || share > 1 {
		return 0, errors.New(`must be at most "100%"`)
	}
	if share == 0 {
		return 0, errors.New(`must be above "0%": to send the cluster nothing, set its weight to 0; for no cap, remove the annotation`)
	}
	return share, nil
}
