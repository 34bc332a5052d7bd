// Package spelling tells a typo from a different word.
package spelling

import (
	"fmt"
	"strings"
)

// Nearest returns the known word that word is, or is most likely a typo of, or "".
func Nearest(word string, known ...string) string {
	nearest := ""
	least := len(word) + 1
	for _, candidate := range known {
		allowed := min(3, 1+len(candidate)/6)
		if len(word) > len(candidate)+allowed {
			continue
		}
		edits := distance(strings.ToLower(word), strings.ToLower(candidate))
		if edits <= allowed && edits < least {
			nearest = candidate
			least = edits
		}
	}
	return nearest
}

// Hint says what was probably meant by word, or else what it could have been.
func Hint(word string, known ...string) string {
	if nearest := Nearest(word, known...); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "expected one of " + strings.Join(known, ", ")
}

// distance counts the insertions, deletions, changes and swaps from a to b.
func distance(a, b string) int {
	// The table's last three rows.
	older := make([]int, len(b)+1)
	old := make([]int, len(b)+1)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = 1 + min(old[j+1], row[j], old[j])
			swapped := i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j]
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if swapped {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
