package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

var (
	flagInHelp    = regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?(--\w[\w-]*)`)
	commandInHelp = regexp.MustCompile(`(?m)^  (\w[\w-]*) `)
	// wireName matches a string literal that is a header, label or metric of ours, or a route.
	wireName = regexp.MustCompile(`"(allocrouter(?:\.server)?[-./]|(?:GET )?/)([a-z][\w./-]*)"`)
)

// name is something that a user writes. word is the part of it to look for in the docs.
type name struct{ prefix, word string }

type names map[name]bool

func (n names) missingFrom(present names) []string {
	var missing []string
	for each := range n {
		if !present[each] {
			missing = append(missing, each.prefix+each.word)
		}
	}
	return missing
}

// namesIn returns the names of a source folder, but for those of its Go API.
func namesIn(ctx context.Context, source string) (names, error) {
	r, err := rig.NewFrom(source)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	found := names{}
	err = errors.Join(
		r.Build("allocctl"),
		found.addCommand(ctx, r, "allocctl"),
		found.addCommand(ctx, r, rig.ServerProgram),
		found.addLiterals(os.DirFS(source)),
		found.addChartValues(filepath.Join(source, "examples/allocator-server/deploy/chart/values.yaml")))
	return found, err
}

// addCommand reads the help of a command such as "allocctl certs", and goes on to its subcommands.
func (n names) addCommand(ctx context.Context, r *rig.Rig, command string) error {
	words := strings.Fields(command + " --help")
	help, err := exec.CommandContext(ctx, r.Path(words[0]), words[1:]...).Output()
	if err != nil {
		return fmt.Errorf("%s --help: %w", command, err)
	}
	for _, match := range flagInHelp.FindAllStringSubmatch(string(help), -1) {
		n[name{command + " ", match[1]}] = true
	}
	_, section, _ := strings.Cut(string(help), "Available Commands:\n")
	section, _, _ = strings.Cut(section, "\n\n")
	for _, match := range commandInHelp.FindAllStringSubmatch(section, -1) {
		n[name{command + " ", match[1]}] = true
		if err := n.addCommand(ctx, r, command+" "+match[1]); err != nil {
			return err
		}
	}
	return nil
}

// addLiterals reads the product's Go files.
func (n names) addLiterals(source fs.FS) error {
	return fs.WalkDir(source, ".", func(path string, _ fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == "internal/devtools", path == ".tools":
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go"), strings.HasSuffix(path, "_test.go"):
			return nil
		}
		code, err := fs.ReadFile(source, path)
		for _, match := range wireName.FindAllStringSubmatch(string(code), -1) {
			n[name{match[1], match[2]}] = true
		}
		return err
	})
}

func (n names) addChartValues(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var sections map[string]yaml.Node
	if err := yaml.Unmarshal(text, &sections); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for section, values := range sections {
		for i := 0; i < len(values.Content) && values.Kind == yaml.MappingNode; i += 2 { // keys and values alternate
			n[name{"the chart's " + section + ".", values.Content[i].Value}] = true
		}
	}
	return nil
}
