package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
)

type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	*f = format(value)
	if *f != formatText && *f != formatJSON {
		return errors.New("must be text or json")
	}
	return nil
}

// output is the only way to the terminal. Names and messages come from files and
// servers, so it spells out every character that a terminal would act on.
type output struct {
	stdout, stderr io.Writer
	format         format
	// failed is the first error in writing a result. A script must not take half of one for success.
	failed   error
	stderrMu sync.Mutex
}

// result is what a command found. Its fields are its JSON form.
type result interface{ text(*output) }

func (o *output) show(r result) {
	if o.format == formatText {
		r.text(o)
		return
	}
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	o.failed = cmp.Or(o.failed, encoder.Encode(r))
	o.write(escape(data.String(), func(r rune) (escaped string) {
		if r == '\n' { // layout: those in strings are escaped already
			return "\n"
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
}

func (o *output) line(format string, args ...any) {
	o.write(printable(fmt.Sprintf(format, args...)) + "\n")
}

// note writes a line that is not part of the result.
func (o *output) note(format string, args ...any) {
	o.stderrMu.Lock()
	defer o.stderrMu.Unlock()
	fmt.Fprintln(o.stderr, printable(fmt.Sprintf(format, args...)))
}

func (o *output) table(rows [][]string) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(columns, printable(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	columns.Flush()
	for line := range strings.Lines(text.String()) {
		o.write(strings.TrimRight(line, " \n") + "\n")
	}
}

func (o *output) write(text string) {
	_, err := io.WriteString(o.stdout, text)
	o.failed = cmp.Or(o.failed, err)
}

func printable(text string) string {
	return escape(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

func escape(text string, spell func(rune) string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(spell(r))
		}
	}
	return escaped.String()
}
