package manifest

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Files joined with cat have byte-order marks in the middle too.
var plainLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "")

// Text returns a file's contents, in UTF-8 or UTF-16, as UTF-8 with LF line ends
// and no byte-order marks. Other bytes become U+FFFD, which does no harm in a comment.
func Text(data []byte) []byte {
	if len(data) == 0 {
		return data
	}
	// Stored files may be UTF-16 with no mark, which shows in the zero half of the
	// first character, or with a stray last byte that an editor took for a line end.
	unmarked := unicode.UTF8
	if zero := bytes.IndexByte(data[:min(len(data), 4)], 0); zero >= 0 {
		unmarked = unicode.UTF16(unicode.Endianness(zero%2 == 1), unicode.IgnoreBOM)
		data = data[:len(data)-len(data)%2]
	}
	// These decoders never fail. After a UTF-8 mark, they leave bad bytes as they are.
	text, _, _ := transform.Bytes(unicode.BOMOverride(unmarked.NewDecoder()), data)
	return []byte(plainLines.Replace(strings.ToValidUTF8(string(text), "\uFFFD")))
}
