package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/issuertest"
)

func TestTheManualsClients(t *testing.T) {
	page, err := os.ReadFile("../../docs/clients.md")
	if err != nil {
		t.Fatal(err)
	}
	issuer, eu := issuertest.Start(t), allocatortest.New(t, "eu")
	s := newSite(t, eu)
	s.write("token", []byte(issuer.Token("lambda")+"\n"))
	s.start("--oidc-issuer", issuer.URL, "--oidc-audience", issuertest.Audience, "--oidc-ca-file", issuer.CAFile,
		"--grant", "default="+issuer.URL+"#lambda")

	for _, client := range []struct{ language, program, file, how string }{
		{"python", "python3", "room.py", "apt install python3"},
		{"js", "node", "room.mjs", "apt install nodejs"},
	} {
		_, code, _ := strings.Cut(string(page), "```"+client.language+"\n")
		code, _, _ = strings.Cut(code, "```")
		s.write(client.file, []byte(code))
		command := exec.CommandContext(t.Context(), need(t, client.program, client.how), client.file, "ranked/"+client.language)
		command.Dir = s.dir
		command.Env = []string{
			"PATH=" + os.Getenv("PATH"), "ALLOCATOR=https://" + s.addresses["http-port"], "TOKEN_FILE=token",
			"SSL_CERT_FILE=client/ca.crt", "NODE_EXTRA_CA_CERTS=client/ca.crt",
		}
		pipe, err := command.StdoutPipe()
		s.must(err)
		command.Stderr = command.Stdout
		s.must(command.Start())

		output := bufio.NewReader(pipe)
		first, _ := output.ReadString('\n')
		eu.AddServers(1, allocatortest.GameServer{Name: client.language, Counters: map[string]allocatortest.Counter{"rooms": {Capacity: 1}}})
		rest, _ := io.ReadAll(output)
		s.expect(first+string(rest), "place in line: ", "\n"+client.language+"-", " 127.0.0.1 700")
		s.must(command.Wait())
	}
	for _, taken := range eu.Servers() {
		if taken.Counters["rooms"].Count != 1 {
			t.Errorf("no room was taken on %+v", taken)
		}
	}
}
