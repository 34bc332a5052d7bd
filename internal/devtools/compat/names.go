package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// names is a set of lines of names.txt. Each is a kind and then words, as in "flag allocctl check --strict".
type names map[string]bool

func (n names) add(words ...string) { n[strings.Join(words, " ")] = true }

// without returns, in order, the names that other lacks.
func (n names) without(other names) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n)), func(name string) bool { return other[name] })
}

// after returns, in order, the last word of each name whose other words are those given.
func (n names) after(words ...string) []string {
	prefix := strings.Join(words, " ") + " "
	var lastWords []string
	for name := range n {
		rest, found := strings.CutPrefix(name, prefix)
		if found && !strings.Contains(rest, " ") {
			lastWords = append(lastWords, rest)
		}
	}
	slices.Sort(lastWords)
	return lastWords
}

func readNames(path string) (names, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	listed := names{}
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) > 0 && !strings.HasPrefix(words[0], "#") {
			listed.add(words...)
		}
	}
	return listed, nil
}

// appendNames adds a paragraph to the file.
func appendNames(path string, lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "\n%s\n", strings.Join(lines, "\n"))
	return errors.Join(err, file.Close())
}
