// Package storeflags gives the binaries their common flags for the store that routers share.
package storeflags

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/redisstore"
)

// Flags says where idempotency keys are kept, and for how long.
type Flags struct {
	URL         string
	KeyLifetime time.Duration
}

// Register adds the flags to set. variable is the environment variable that can hold the URL.
func (f *Flags) Register(set *pflag.FlagSet, variable string) {
	set.StringVar(&f.URL, "store", "",
		"`URL` of the Valkey or Redis that routers share, as redis://host:port; put one with a password in $"+variable)
	set.DurationVar(&f.KeyLifetime, "key-lifetime", 0,
		"how long an idempotency key keeps its server (default: 2h with --store, 10m without)")
}

// Check returns what is wrong with the flags, if anything. Open checks the URL.
func (f *Flags) Check() error {
	if f.KeyLifetime < 0 {
		return errors.New("--key-lifetime cannot be negative")
	}
	return nil
}

// Open connects to the store, if there is one, and returns the Router's options.
// Call closeStore after the Router has closed.
func (f *Flags) Open(ctx context.Context) (options []allocator.Option, closeStore func(), err error) {
	options = []allocator.Option{allocator.WithKeyLifetime(f.KeyLifetime)}
	if f.URL == "" {
		return options, func() {}, nil
	}
	store, err := redisstore.Open(ctx, f.URL)
	if err != nil {
		return nil, nil, openError{err}
	}
	return append(options, allocator.WithStore(store)), func() { store.Close() }, nil
}

// openError has no password in it, and may show the form that a URL should have.
type openError struct{ cause error }

func (e openError) Error() string { return "--store: " + e.cause.Error() }
func (e openError) Unwrap() error { return e.cause }

var storeURL = regexp.MustCompile(`((?:redis|valkey)s?://)[^"\n]*`)

// Redact takes a store's URL out of an error about the command line, which
// quotes the argument that was mistyped or misplaced.
func Redact(err error) error {
	_, isSafe := errors.AsType[openError](err)
	if isSafe || !storeURL.MatchString(err.Error()) {
		return err
	}
	return errors.New(storeURL.ReplaceAllString(err.Error(), "${1}..."))
}
