package manifest

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Files joined with cat have byte-order marks in the middle too.
var plainLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "")

// Text returns a file's contents, in UTF-8 or in UTF-16 with a byte-order mark, as UTF-8 with
// LF line ends and no such marks. Other bytes become U+FFFD, which does no harm in a comment.
func Text(data []byte) []byte {
	// These decoders never fail. After a UTF-8 mark, they leave bad bytes as they are.
	if len(data) == 0 {
		return nil // so that a missing field equals one that was never set
	}
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	text := string(decoded)
	if bytes.HasSuffix(data, []byte("\n")) { // as "echo >>" leaves it after UTF-16, where it is half a character
		text = strings.TrimSuffix(text, "\uFFFD")
	}
	return []byte(plainLines.Replace(strings.ToValidUTF8(text, "\uFFFD")))
}
