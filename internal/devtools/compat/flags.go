package main

import (
	"context"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

var (
	// flagInHelp matches "  -o, --output", "      --bind" and the standard library's "  -fleet".
	flagInHelp    = regexp.MustCompile(`(?m)^ {2,6}(?:(-\w), )?(--?\w[\w-]*)`)
	commandInHelp = regexp.MustCompile(`(?m)^  (\w[\w-]*) `)
	// unknownFlag is the refusal of pflag, and of the standard library.
	unknownFlag = regexp.MustCompile(`unknown (shorthand )?flag|flag provided but not defined`)
)

// commandLine finds the commands and flags that a program accepts. Every run ends in --help, so none does any work.
type commandLine struct {
	rig      *rig.Rig
	promised names
	found    names
}

// observe takes a command such as "allocctl certs", and goes on to its subcommands.
func (c commandLine) observe(ctx context.Context, command string) {
	c.found.add("command", command)
	help, _ := c.help(ctx, command)
	for _, flag := range union(listedFlags(help), c.promised.after("flag", command)) {
		answer, _ := c.help(ctx, command, flag+"=1")
		if !unknownFlag.MatchString(answer) {
			c.found.add("flag", command, flag)
		}
	}
	for _, name := range union(listedCommands(help), c.promised.after("command", command)) {
		// An unknown subcommand is refused, or gets its parent's help.
		answer, err := c.help(ctx, command, name)
		if err == nil && answer != help {
			c.observe(ctx, command+" "+name)
		}
	}
}

func (c commandLine) help(ctx context.Context, command string, args ...string) (string, error) {
	words := slices.Concat(strings.Fields(command), args, []string{"--help"})
	output, err := exec.CommandContext(ctx, c.rig.Path(words[0]), words[1:]...).CombinedOutput()
	return string(output), err
}

func listedFlags(help string) []string {
	var flags []string
	for _, match := range flagInHelp.FindAllStringSubmatch(help, -1) {
		if short := match[1]; short != "" {
			flags = append(flags, short)
		}
		flags = append(flags, match[2])
	}
	return flags
}

func listedCommands(help string) []string {
	_, section, _ := strings.Cut(help, "Available Commands:\n")
	section, _, _ = strings.Cut(section, "\n\n")
	var commands []string
	for _, match := range commandInHelp.FindAllStringSubmatch(section, -1) {
		commands = append(commands, match[1])
	}
	return commands
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
