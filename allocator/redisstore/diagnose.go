package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/allocrouter/allocrouter/internal/advice"
)

// greetTimeout is short because a server without TLS answers a handshake with silence.
const greetTimeout = time.Second

// party is one of the servers that a URL leads to.
type party struct {
	role, address string
}

const (
	roleServer   = "the server"
	roleSentinel = "the Sentinel"
	rolePrimary  = "the primary"
)

func (p party) fault(err error, fix string) error {
	return &advice.Error{Err: fmt.Errorf("%s at %s: %w", p.role, p.address, err), Fix: fix}
}

// diagnose returns the mistake that kept a client from connecting with err, or nil if waiting may
// help. The client does not say which server failed it, so each is asked on its own.
func diagnose(ctx context.Context, option valkey.ClientOption, err error) error {
	if advised, ok := errors.AsType[*advice.Error](err); ok {
		err = advised.Err // the fix is given again, for the server that it concerns
	}
	if option.Sentinel.MasterSet == "" {
		return diagnoseServer(ctx, option, err)
	}
	var first error
	for _, address := range option.InitAddress {
		primary, fault := askSentinel(ctx, option, party{roleSentinel, address})
		if primary != "" {
			return party{rolePrimary, primary}.explain(ctx, option.TLSConfig, err)
		}
		first = cmp.Or(first, fault)
	}
	return first
}

// watchTLS returns a context that ends, with the mistake as its cause, if the URL has TLS and its first
// Sentinel does not. The client would spend all its time on handshakes that get no answer.
func watchTLS(ctx context.Context, option valkey.ClientOption) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if option.TLSConfig != nil && option.Sentinel.MasterSet != "" {
		go func() {
			if mistake := (party{roleSentinel, option.InitAddress[0]}).explainTLS(ctx, option.TLSConfig); mistake != nil {
				cancel(mistake)
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}

func diagnoseServer(ctx context.Context, option valkey.ClientOption, err error) error {
	server := party{roleServer, option.InitAddress[0]}
	if strings.Contains(err.Error(), "unknown command") {
		if names, err := watchedNames(ctx, option, server.address); err == nil {
			fix := "add master_set=" + strings.Join(names, " or ") + ", and move the Sentinels' password to sentinel_password"
			return &advice.Error{Err: fmt.Errorf("%s is a Sentinel, which keeps no records", server.address), Fix: fix}
		}
	}
	if strings.Contains(err.Error(), "cluster support disabled") {
		return server.fault(errors.New("it is not a Cluster node"), "leave out addr, which is for Sentinels and Clusters")
	}
	return server.explain(ctx, option.TLSConfig, err)
}

// askSentinel returns the primary's address, or a mistake, or neither if the Sentinel is away.
func askSentinel(ctx context.Context, option valkey.ClientOption, sentinel party) (primary string, fault error) {
	option.Username = option.Sentinel.Username
	option.Password = option.Sentinel.Password
	reply, err := ask(ctx, option, sentinel.address, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", option.Sentinel.MasterSet)
	switch hostAndPort, _ := reply.AsStrSlice(); {
	case valkey.IsValkeyNil(err):
		names, _ := watchedNames(ctx, option, sentinel.address)
		return "", sentinel.fault(errors.New("it watches no primary of that name"), fmt.Sprintf("set master_set to one of %q", names))
	case err != nil && strings.Contains(err.Error(), "unknown command"):
		const fix = "give the Sentinels' addresses, usually on port 26379, or leave out master_set"
		return "", &advice.Error{Err: fmt.Errorf("%s is not a Sentinel", sentinel.address), Fix: fix}
	case err != nil:
		return "", sentinel.explain(ctx, option.TLSConfig, err)
	case len(hostAndPort) == 2:
		return net.JoinHostPort(hostAndPort[0], hostAndPort[1]), nil
	default:
		return "", nil
	}
}

// watchedNames returns the names of a Sentinel's primaries. Any other server fails.
func watchedNames(ctx context.Context, option valkey.ClientOption, address string) (names []string, err error) {
	reply, err := ask(ctx, option, address, "SENTINEL", "MASTERS")
	primaries, _ := reply.ToArray()
	for _, primary := range primaries {
		fields, _ := primary.AsStrMap()
		names = append(names, fields["name"])
	}
	return names, err
}

// ask sends one command over a connection of its own.
func ask(ctx context.Context, option valkey.ClientOption, address string, command ...string) (valkey.ValkeyMessage, error) {
	c, err := newClient(ctx, valkey.ClientOption{
		InitAddress: []string{address}, ForceSingleClient: true,
		Username: option.Username, Password: option.Password, TLSConfig: option.TLSConfig,
	})
	if err != nil {
		return valkey.ValkeyMessage{}, err
	}
	defer c.Close()
	reply, err := c.Do(ctx, c.B().Arbitrary(command...).Build()).ToMessage()
	return reply, withoutArguments(err)
}

// explain returns the mistake that err shows in talking to p, or nil.
func (p party) explain(ctx context.Context, config *tls.Config, err error) error {
	if fix := p.fixOfRefusal(err); fix != "" {
		return p.fault(err, fix)
	}
	if _, answered := valkey.IsValkeyErr(err); answered {
		return nil
	}
	return p.explainTLS(ctx, config)
}

func (p party) fixOfRefusal(err error) string {
	code, _, _ := strings.Cut(err.Error(), " ")
	wantsPassword := code == "NOAUTH" || code == "WRONGPASS"
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case wantsPassword && p.role == roleSentinel:
		return "give the Sentinels' own credentials as sentinel_password and sentinel_username"
	case code == "NOAUTH":
		return "give its password, as in redis://:password@host"
	case code == "WRONGPASS" && p.role == roleServer:
		return "check the user and the password before the @; a Sentinel needs master_set and sentinel_password instead"
	case code == "WRONGPASS":
		return "check the user and the password before the @"
	case code == "NOPERM":
		return "give the user the permissions that docs/store.md lists, for the keys of this prefix"
	case code == "DENIED":
		return "give the server a password, which ends its protected mode"
	case strings.Contains(err.Error(), "DB index is out of range"), strings.Contains(err.Error(), "SELECT is not allowed"):
		return "leave the database out of the URL's path, or choose a lower one"
	case wrongName:
		return "set server_name to a name in its certificate"
	case untrusted:
		return "put its CA in ca_file, or renew its certificate"
	default:
		return ""
	}
}

// explainTLS finds out whether the server and the URL disagree about TLS, which a client sees only as a broken connection.
func (p party) explainTLS(ctx context.Context, config *tls.Config) error {
	err := p.greet(ctx, config)
	switch {
	case err == nil:
		return nil
	case config == nil && speaksTLS(p.greet(ctx, &tls.Config{MinVersion: tls.VersionTLS12})):
		return p.fault(errors.New("it speaks TLS, and the URL does not"), "write rediss://")
	case config == nil:
		return nil
	case strings.Contains(err.Error(), "remote error: tls"): // crypto/tls has no exported type for an alert that it received
		return p.fault(err, "give a client certificate that it trusts, as cert_file and key_file")
	case p.greet(ctx, nil) == nil:
		return p.fault(errors.New("it does not speak TLS"), "write redis://, or give its TLS port")
	default:
		return nil
	}
}

func speaksTLS(greeting error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](greeting)
	return greeting == nil || untrusted || strings.Contains(greeting.Error(), "remote error: tls")
}

// greet returns nil if the server answers a PING, if only with a refusal. It sends no password.
func (p party) greet(ctx context.Context, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	conn, err := dial(ctx, p.address, new(net.Dialer), config)
	if err != nil {
		return err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })
	_, _ = io.WriteString(conn, "PING\r\n") // the read says more, such as the server's alert
	first := make([]byte, 1)
	if _, err := conn.Read(first); err != nil {
		return err
	}
	if first[0] != '+' && first[0] != '-' {
		return errors.New("the answer is not a store's")
	}
	return nil
}

// withFix adds the remedy to a refusal by a store that is in use.
func withFix(err error) error {
	var fix string
	switch text := err.Error(); {
	case wrongNode.MatchString(text):
		fix = "the URL must lead to a primary that takes writes"
	case strings.Contains(text, "OOM command not allowed"):
		fix = "raise its maxmemory, or shorten the keys' lifetime"
	default:
		fix = party{}.fixOfRefusal(err)
	}
	if fix == "" {
		return err
	}
	return &advice.Error{Err: err, Fix: fix}
}
