package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestLocalInProcess(t *testing.T) {
	plane := controlplane.Shared(t)
	plane.InstallGameServers(t)
	servers := controlplane.NewGameServers(t, plane.Config(plane.AdminToken), "default")
	servers.Create(controlplane.NewFleet("gs", 4)...)
	rbac := plane.Deploy + "/local-in-process/component/rbac.yaml"
	t.Cleanup(func() {
		plane.Kubectl(t, "delete", "-f", rbac)
		plane.Kubectl(t, "delete", "gameservers", "--all")
	})

	// A cluster that works does not make it ready while its own index is not.
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	s.writeKubeconfig(plane)
	s.start("--local-in-process", "--kubeconfig", "kubeconfig")
	s.until("the reason", func() bool { return strings.Contains(s.get("health-port", "/ready"), "grant") })
	s.expect(s.get("health-port", "/ready"), "503", "--local-in-process", "gameservers")
	s.expect(s.post(""), " 503", "grant")
	plane.Kubectl(t, "apply", "-f", rbac)
	s.awaitReady()

	for range 10 { // a caller with the wrong namespace does the others no harm
		s.expect(s.post(`{"namespace": "other"}`), " 503", "--local-namespaces")
	}
	s.expect(s.post(`{"metadata": {"labels": {"a b": "c"}}}`), " 400", "a b")
	s.expect(s.post(`{"multiClusterSetting": {"enabled": true}}`), " 200", `"eu-1"`)
	s.expect(s.post(`{"counters": {"rooms": {"action": "Increment", "amount": 2}}}`), " 200", `"gs-00000"`, `"source":"local"`, `"count":"2"`)
	reply, err := s.allocate(s.dial())
	s.must(err)
	s.expect(reply.GetGameServerName(), "gs-00001")

	// A router reaches it through an ordinary policy.
	upstream := newSite(t, allocatortest.New(t, "full")).start()
	upstream.routeTo(s)
	for range 2 {
		upstream.expect(upstream.post("", "-H", "Idempotency-Key: match-1"), " 200", `"gs-00002"`)
	}
	s.expect(s.post(""), " 200", `"gs-00003"`)
	s.expect(s.post(""), " 429", "there is no available GameServer to allocate")
	for _, gs := range servers.List() {
		s.expect(gs.Status.State, "Allocated")
	}
	s.until("an event", func() bool { return strings.Contains(plane.Kubectl(t, "get", "events"), "gs-00003") })

	// Only the client that has a server can give it back.
	attempt := reply.GetMetadata().GetLabels()["allocrouter/attempt"]
	own := &allocationpb.GiveBackRequest{Allocation: &allocationpb.AllocationRef{Attempt: attempt}}
	owner := allocationpb.NewClusterServiceClient(s.dial())
	s.client = pki.MustIssue(s.ca, pki.Spec{Usage: pki.Client, Name: "stranger"})
	_, err = allocationpb.NewClusterServiceClient(s.dial()).GiveBack(t.Context(), own)
	s.expect(fmt.Sprint(err), "PermissionDenied")
	s.expect(servers.Get("gs-00001").Status.State, "Allocated")
	_, err = owner.GiveBack(t.Context(), own)
	s.must(err)
	s.expect(servers.Get("gs-00001").Status.State, "Shutdown")
}
