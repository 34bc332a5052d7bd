package certs

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Subject is the attributes of a distinguished name, in no order.
type Subject []attribute

// attribute's value is folded, since X.509 ignores letter case and extra spaces.
type attribute struct{ oid, value string }

const commonName = "2.5.4.3"

// attributeTypes has the names that OpenSSL, Go, Java and Windows print, in lower case.
var attributeTypes = map[string]string{
	"cn": commonName, "commonname": commonName,
	"sn": "2.5.4.4", "surname": "2.5.4.4",
	"serialnumber": "2.5.4.5",
	"c":            "2.5.4.6", "countryname": "2.5.4.6",
	"l": "2.5.4.7", "localityname": "2.5.4.7",
	"st": "2.5.4.8", "s": "2.5.4.8", "stateorprovincename": "2.5.4.8",
	"street": "2.5.4.9", "streetaddress": "2.5.4.9",
	"o": "2.5.4.10", "organizationname": "2.5.4.10",
	"ou": "2.5.4.11", "organizationalunitname": "2.5.4.11",
	"title": "2.5.4.12", "t": "2.5.4.12",
	"description": "2.5.4.13", "businesscategory": "2.5.4.15", "postalcode": "2.5.4.17",
	"gn": "2.5.4.42", "g": "2.5.4.42", "givenname": "2.5.4.42",
	"x500uniqueidentifier": "2.5.4.45", "dnqualifier": "2.5.4.46", "organizationidentifier": "2.5.4.97",
	"uid": "0.9.2342.19200300.100.1.1", "userid": "0.9.2342.19200300.100.1.1",
	"dc": "0.9.2342.19200300.100.1.25", "domaincomponent": "0.9.2342.19200300.100.1.25",
	"emailaddress": "1.2.840.113549.1.9.1", "e": "1.2.840.113549.1.9.1",
}

var (
	// Each matches one attribute and what ends it: "O = a, CN = b", and OpenSSL's older "/O=a/CN=b".
	commaForm = regexp.MustCompile(`^\s*([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"\s*|((?:\\.|[^,;+"\\])*))(?:[,;+]|$)`)
	slashForm = regexp.MustCompile(`^([\w.]+)=()((?:\\.|[^/+\\])*)(?:[/+]|$)`)

	dottedOID = regexp.MustCompile(`^\d+(\.\d+)+$`)
	escape    = regexp.MustCompile(`\\(x?[[:xdigit:]]{2}|.)`)
)

// ParseSubject reads a distinguished name as RFC 4514 writes it, or as OpenSSL prints it on one line.
func ParseSubject(text string) (subject Subject, err error) {
	form := commaForm
	if rest, ok := strings.CutPrefix(text, "/"); ok {
		form = slashForm
		text = rest
	}
	text += " " // in case it ended in an escaped space, which has been trimmed
	for strings.TrimSpace(text) != "" || subject == nil {
		parts := form.FindStringSubmatch(text)
		if parts == nil {
			return nil, errors.New(`a subject is written as O=Studio, CN=name, with "quotes" around a value that has a comma`)
		}
		next, err := parseAttribute(parts[1], parts[2], parts[3])
		if err != nil {
			return nil, err
		}
		subject = append(subject, next)
		text = text[len(parts[0]):]
	}
	return subject, nil
}

func parseAttribute(name, quoted, bare string) (attribute, error) {
	oid := strings.TrimPrefix(strings.ToLower(name), "oid.")
	if !dottedOID.MatchString(oid) {
		oid = attributeTypes[oid]
	}
	if oid == "" {
		return attribute{}, fmt.Errorf("%.40q is not an attribute of a subject, as CN and O are", name)
	}
	value := escape.ReplaceAllStringFunc(quoted+bare, unescape)
	if digits, isDER := strings.CutPrefix(strings.TrimSpace(bare), "#"); isDER {
		der, _ := hex.DecodeString(digits)
		_, _ = asn1.Unmarshal(der, &value) // if it is no string in DER, it stays the text that it is
	}
	if fold(value) == "" {
		return attribute{}, fmt.Errorf("the attribute %.40s is empty", name)
	}
	return attribute{oid, fold(value)}, nil
}

func unescape(sequence string) string {
	if octet, err := hex.DecodeString(strings.TrimPrefix(sequence[1:], "x")); err == nil && len(octet) == 1 {
		return string(octet)
	}
	return sequence[1:]
}

func fold(value string) string { return strings.ToLower(strings.Join(strings.Fields(value), " ")) }

// Matches reports whether cert has these attributes. Unless one is a common name, it must have no
// others, so that a subject which is only an organization does not stand for all its members.
func (s Subject) Matches(cert *x509.Certificate) bool {
	var has Subject
	for _, name := range cert.Subject.Names {
		has = append(has, attribute{name.Type.String(), fold(fmt.Sprint(name.Value))})
	}
	isNamed := slices.ContainsFunc(s, func(a attribute) bool { return a.oid == commonName })
	return s.isPartOf(has) && (isNamed || has.isPartOf(s))
}

func (s Subject) isPartOf(whole Subject) bool {
	return !slices.ContainsFunc(s, func(a attribute) bool { return !slices.Contains(whole, a) })
}
