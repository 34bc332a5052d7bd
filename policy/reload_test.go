package policy_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/policy"
)

// follow returns a function that gives the update in force once a change has had its time.
func follow(t *testing.T, path string) func() policy.Update {
	updates := make(chan policy.Update, 100)
	go func() {
		if err := policy.Files(path).Watch(t.Context(), func(u policy.Update) { updates <- u }); err != nil {
			t.Error(err)
		}
	}()
	latest := <-updates
	return func() policy.Update {
		time.Sleep(time.Second)
		for synctest.Wait(); len(updates) > 0; {
			latest = <-updates
		}
		return latest
	}
}

func TestEdits(t *testing.T) {
	const header, all = "# Our clusters\n", "a=100 b=100 c=100"
	a, b, c := named("a"), named("b"), named("c")
	original := header + documents(a, b, c)
	list := "kind: List\nitems:\n" + item(a) + item(b) + item(c)
	for name, test := range map[string]struct {
		before, after, want, problem string
		stale                        bool
	}{
		"weight":                  {original, documents(a, edit(b, "100", "0"), c), "a=100 b=0 c=100", "", false},
		"middle policy deleted":   {original, documents(a, c), "a=100 c=100", "", false},
		"last policy deleted":     {original, header + documents(a, b), "a=100 b=100", "", false},
		"separator left":          {original, header + documents(a, ""), "a=100", "", false},
		"no final newline":        {original, header + strings.TrimSpace(a), "a=100", "", false},
		"last line deleted":       {original, strings.TrimSuffix(original, "    secretName: client\n"), all, "", false},
		"last item deleted":       {list, strings.TrimSuffix(list, item(c)), "a=100 b=100", "", false},
		"commented out":           {original, "# " + edit(a, "\n", "\n# "), "", "", false},
		"policy turns bad":        {original, documents(edit(a, "100", "7"), edit(b, "100", "-1")), "a=7 b=100", "last good version", false},
		"name misspelt":           {original, documents(a, edit(b, "name: b", "naem: b"), c), all, "last good version", false},
		"name with a stray space": {original, documents(a, named("'b '"), c), all, "last good version", false},
		"namespace misspelt":      {original, documents(a, edit(b, "namespace: mm", "namspace: mm"), c), all, "last good version", false},
		"unparsable":              {original, a + "{", all, "not valid YAML", true},
		"emptied":                 {original, "", all, "emptied", true},
		"only the header":         {original, header, all, "emptied", true},
		"cut in a line":           {original, strings.TrimSuffix(original, "ent\n"), all, "half-written", true},
		"cut in a document":       {original, before(original, "    allocationEndpoints"), all, "half-written", true},
		"cut in an item":          {list, before(list, "      secretName"), all, "half-written", true},
		"cut before a line ends":  {original, before(original, "\n    secretName"), all, "half-written", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := write(t, filepath.Join(t.TempDir(), "p.yaml"), test.before)
				settled := follow(t, path)
				write(t, path, test.after)
				got := settled()
				if summary(got) != test.want || (got.Stale != nil) != test.stale || (got.Problems == nil) != (test.problem == "") {
					t.Errorf("got %q, problems %v, stale %v", summary(got), got.Problems, got.Stale)
				}
				if test.problem != "" {
					wantError(t, errors.Join(got.Problems...), test.problem)
				}
				write(t, path, test.before)
				if got := settled(); summary(got) != all || got.Problems != nil || got.Stale != nil {
					t.Errorf("after mending: %+v", got)
				}
			})
		})
	}
}

func TestEditThatLooksCutOffIsInForceWithinFiveSeconds(t *testing.T) {
	const header = "# Our clusters\n"
	weightLast := edit(euYAML, "  weight: 100\n", "") + "  weight: 100"
	two := documents(named("a"), named("b"))
	for name, test := range map[string]struct{ before, after, held, want string }{
		"last digit deleted":                     {weightLast, strings.TrimSuffix(weightLast, "0"), "eu=100", "eu=10"},
		"end of a manifest and the next deleted": {two, before(two, "    secretName"), "a=100 b=100", "a=100"},
		"all but the header deleted":             {header + euYAML, header, "eu=100", ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := write(t, filepath.Join(t.TempDir(), "p.yaml"), test.before)
				afterASecond := follow(t, path)
				time.Sleep(time.Minute) // the old contents are steady by now, which must not count for the new
				write(t, path, test.after)
				for range 4 {
					if got := afterASecond(); summary(got) != test.held || got.Stale == nil {
						t.Fatalf("too early: %+v", got)
					}
				}
				if got := afterASecond(); summary(got) != test.want || got.Problems != nil || got.Stale != nil {
					t.Errorf("after 5 s: %+v", got)
				}
			})
		})
	}
}

func TestBlankOrUnparsableFileNeverTakesEffect(t *testing.T) {
	for _, after := range []string{"", "\n", before(euJSON, "weight")} {
		synctest.Test(t, func(t *testing.T) {
			path := write(t, filepath.Join(t.TempDir(), "p.yaml"), euJSON)
			settled := follow(t, path)
			write(t, path, after)
			time.Sleep(time.Minute)
			if got := settled(); summary(got) != "eu=100" || got.Stale == nil {
				t.Errorf("%q: got %+v", after, got)
			}
		})
	}
}

func TestVanishedPathKeepsItsPolicies(t *testing.T) {
	for _, watched := range []string{"folder", "folder/p.yaml"} {
		synctest.Test(t, func(t *testing.T) {
			root := t.TempDir()
			must(t, os.Mkdir(filepath.Join(root, "folder"), 0o700))
			write(t, filepath.Join(root, "folder/p.yaml"), euYAML)
			settled := follow(t, filepath.Join(root, watched))
			must(t, os.RemoveAll(filepath.Join(root, "folder")))
			if got := settled(); summary(got) != "eu=100" || len(got.Problems) != 1 || !errors.Is(got.Stale, os.ErrNotExist) {
				t.Errorf("%s: got %+v", watched, got)
			}
		})
	}
}

func TestMountedConfigMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		mount := func(version string, files map[string]string) {
			must(t, os.Mkdir(filepath.Join(dir, version), 0o700))
			for name, text := range files {
				write(t, filepath.Join(dir, version, name), text)
				if err := os.Symlink("..data/"+name, filepath.Join(dir, name)); !errors.Is(err, os.ErrExist) {
					must(t, err)
				}
			}
			must(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		mount("..1", map[string]string{"a.yaml": named("a"), "b.yaml": named("b")})
		settled := follow(t, dir)
		mount("..2", map[string]string{"a.yaml": edit(named("a"), "100", "200"), "c.yaml": named("c")})
		if got := settled(); summary(got) != "a=200 c=100" || got.Problems != nil {
			t.Errorf("got %+v", got)
		}
	})
}
