package redisstore

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzURL(f *testing.F) {
	f.Add("redis://user:", "@host:6379/2?prefix=a&addr=[::1]:1", "p@ss/1+ ")
	f.Add("redis://host?master_set=a&sentinel_password=", "", "+")
	f.Add("host:6379,password=", ",ssl=False", "%")
	f.Fuzz(func(t *testing.T, before, after, password string) {
		const secret = "s3cretWord"
		if raw := before + secret + after; !strings.Contains(raw, "_") && !strings.Contains(raw, "%") { // so that no file is opened
			if _, err := parseURL(raw); err != nil && strings.Contains(err.Error(), secret) {
				t.Errorf("the error quotes the URL: %v", err)
			}
		}
		if password == "" {
			return
		}
		encoded := strings.NewReplacer("+", "%20", "%2B", "+").Replace(url.QueryEscape(password))
		cfg, err := parseURL("redis://:" + encoded + "@host?master_set=a&sentinel_password=" + encoded)
		if err != nil || cfg.client.Password != password || cfg.client.Sentinel.Password != password {
			t.Errorf("%q was read as %q and %q: %v", password, cfg.client.Password, cfg.client.Sentinel.Password, err)
		}
	})
}
