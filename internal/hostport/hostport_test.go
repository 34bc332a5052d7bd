package hostport

import "testing"

func TestNormalize(t *testing.T) {
	for endpoint, want := range map[string]string{
		"eu.example.com": "eu.example.com:443", "eu.example.com:8443": "eu.example.com:8443", "192.0.2.1": "192.0.2.1:443",
		"2001:db8::1": "[2001:db8::1]:443", "[2001:db8::1]": "[2001:db8::1]:443", "[2001:db8::1]:80": "[2001:db8::1]:80",
		"": "", ":443": "", "host:": "", "host:0": "", "host:65536": "", "host:https": "", "https://host": "", "a b": "", "a,b": "",

		"dns:///eu.example.com:8443": "eu.example.com:8443", "DNS:///eu.example.com": "eu.example.com:443",
		"dns:eu.example.com:8443": "eu.example.com:8443", "dns:///[2001:db8::1]:80": "[2001:db8::1]:80",
		"passthrough:///192.0.2.1:80": "192.0.2.1:80", "dns:8443": "dns:8443", "dns": "dns:443",
		"dns:///": "", "dns:///host/path": "", "dns://192.0.2.53/host": "", "dns://host:443": "", "unix:///run/a.sock": "",
	} {
		if got, err := Normalize(endpoint); got != want || (err != nil) != (want == "") {
			t.Errorf("Normalize(%q) = %q, %v; want %q", endpoint, got, err, want)
		}
	}
}
