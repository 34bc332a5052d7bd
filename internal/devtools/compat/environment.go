package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// badValue suits no flag: it is no number, host, namespace or level, and no file has that name.
const badValue = "not a value"

// observeEnvironment finds the server's flags that are also read from the environment.
// It gives each variable a bad value, which must keep the server from allocating.
func observeEnvironment(ctx context.Context, r *rig.Rig, found names) error {
	if err := allocateOnce(ctx, r, r.ServerFlags()); err != nil {
		return fmt.Errorf("with no variable set: %w", err)
	}
	for _, flag := range found.after("flag", rig.ServerProgram) {
		variable := strings.ToUpper(strings.ReplaceAll(strings.TrimLeft(flag, "-"), "-", "_"))
		if flag != "--kubeconfig" && readsVariable(ctx, r, flag, variable) {
			found.add("env", rig.ServerProgram, variable)
		}
	}
	return observeKubeconfig(ctx, r, found)
}

func readsVariable(ctx context.Context, r *rig.Rig, flag, variable string) bool {
	flags := withoutFlag(r.ServerFlags(), flag) // it would win over the variable
	err := allocateOnce(ctx, r, flags, variable+"="+badValue)
	if len(flags) < len(r.ServerFlags()) {
		// The server may have failed for want of the flag, so it must name the value.
		return mentions(err, badValue)
	}
	return err != nil
}

// observeKubeconfig is apart because KUBECONFIG is read only with --kubernetes, and only if its file exists.
func observeKubeconfig(ctx context.Context, r *rig.Rig, found names) error {
	const file = "damaged-kubeconfig"
	if err := r.Write(file, []byte(badValue)); err != nil {
		return err
	}
	flags := append(withoutFlag(r.ServerFlags(), "--policies"), "--kubernetes")
	err := allocateOnce(ctx, r, flags, "KUBECONFIG="+r.Path(file))
	if mentions(err, file) {
		found.add("env", rig.ServerProgram, "KUBECONFIG")
	}
	return nil
}

// allocateOnce starts a server with those flags and variables, and asks it for a game server.
func allocateOnce(ctx context.Context, r *rig.Rig, flags []string, variables ...string) (err error) {
	command := exec.Command(r.Path(rig.ServerProgram), flags...)
	// A folder of its own, since ACCESS_LOG creates a file named badValue.
	command.Dir, err = os.MkdirTemp(r.Path("."), "run")
	if err != nil {
		return err
	}
	// With none of our own environment it finds no real cluster. Go's resolver sends no query for badValue.
	command.Env = append([]string{"HOME=" + r.Path("."), "GODEBUG=netdns=go"}, variables...)
	server, err := rig.Start(command, func(rig.LogLine) {})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	client, err := newClient(r, server)
	if err != nil {
		return err
	}
	defer client.close()
	return client.overGRPC(ctx).err
}

func withoutFlag(flags []string, name string) []string {
	return slices.DeleteFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, name+"=") })
}

func mentions(err error, text string) bool {
	return err != nil && strings.Contains(err.Error(), text)
}
