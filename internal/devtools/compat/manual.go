package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// forDevelopers are the pages that promise nothing.
	forDevelopers = []string{"architecture.md", "performance.md"}

	codeInMarkdown = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
	separators     = regexp.MustCompile(`[^\pL\pN]+`)
	// changedName matches "Close" in "- ./allocator.(*Router).Close: removed".
	changedName = regexp.MustCompile(`^- (?:package )?\S*?(\w+)[:,] `)
)

// manual is the code in a release's user docs, as words between single spaces.
// Without their separators, a metric's names in OpenTelemetry and in Prometheus are alike.
type manual string

func newManual(markdown string) manual {
	return manual(spaced(strings.Join(codeInMarkdown.FindAllString(markdown, -1), " ")))
}

func spaced(text string) string { return separators.ReplaceAllString(" "+text+" ", " ") }

func readManual(source string) (manual, error) {
	pages, _ := filepath.Glob(filepath.Join(source, "docs", "*.md")) // the pattern is well formed
	var all manual
	for _, page := range append(pages, filepath.Join(source, "README.md")) {
		if slices.Contains(forDevelopers, filepath.Base(page)) {
			continue
		}
		text, err := os.ReadFile(page)
		if err != nil {
			return "", fmt.Errorf("-release: %w", err)
		}
		all += newManual(string(text))
	}
	return all, nil
}

func (m manual) shows(word string) bool { return strings.Contains(string(m), spaced(word)) }

// shownChanges returns the lines of apidiff's report, but for those about a name that is not shown.
func (m manual) shownChanges(report string) []string {
	var shown []string
	for line := range strings.Lines(report) {
		match := changedName.FindStringSubmatch(line)
		if strings.HasPrefix(line, "- ") && !readsTheSame(line) && (match == nil || m.shows(match[1])) {
			shown = append(shown, strings.TrimSpace(line))
		}
	}
	return shown
}

// readsTheSame reports whether a declaration has changed only in that a type in it has moved, and left an alias.
func readsTheSame(line string) bool {
	_, change, _ := strings.Cut(strings.TrimSpace(line), ": changed from ")
	from, to, found := strings.Cut(change, " to ")
	return found && from == to
}
