package deploy_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/credentials/insecure"

	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// The issuer is the API server, which shows its keys only to those who have a token.
func TestTokensFromTheChart(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	eu, us := in.createClusters()
	api := in.plane.Config("")
	header := func(account string) []string {
		in.kubectl("create", "serviceaccount", account)
		return []string{"authorization", "Bearer " + in.kubectl("create", "token", account, "--audience=allocrouter"), wire.KeyHeader, "match"}
	}
	in.plane.Apply(t, render.Files(in.namespace, "issuer", map[string][]byte{
		"ca.crt": api.CAData, "token": []byte(in.plane.ServiceAccountToken(t, "keys-"+in.namespace)),
	}))
	server := in.deploy(fmt.Sprintf(`
tls: {mode: none}
oidc: {issuers: [{url: %[1]q, tokenSecret: issuer}], audiences: [allocrouter], caSecret: issuer}
server:
  grants: [{namespace: default, client: &matchmaker "%[1]s#%[2]smatchmaker"}, {namespace: default, client: &lobby "%[1]s#%[2]slobby"}]
  routers: ["%[1]s#%[2]shub"]
  keyScopes: [{scope: matches, client: *matchmaker}, {scope: matches, client: *lobby}]`,
		api.Host, "system:serviceaccount:"+in.namespace+":"))

	client := dial(t, server.api, insecure.NewCredentials())
	for _, account := range []string{"matchmaker", "lobby"} {
		_, err := client.allocate(t.Context(), forFleet("arena"), header(account)...)
		must(t, err)
	}
	if got := len(eu.Allocated()) + len(us.Allocated()); got != 1 {
		t.Errorf("one key of one scope took %d servers", got)
	}
	_, err := client.allocate(t.Context(), forFleet("arena"), header("stranger")...)
	wantError(t, err, "PermissionDenied")
	_, err = client.allocate(t.Context(), forFleet("arena"))
	wantError(t, err, "Unauthenticated")
}
