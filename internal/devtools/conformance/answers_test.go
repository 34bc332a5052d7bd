package conformance_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
)

func (s *scene) wantError(err error, code codes.Code, text string) {
	s.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), text) {
		s.Errorf("got %.400v, want code %v with %q", err, code, text)
	}
}

func (s *scene) wantNoServer(req *allocationpb.AllocationRequest) {
	s.Helper()
	reply, err := s.send(req)
	if !s.isNoServer(reply, err) {
		s.Errorf("got %.400v and %v, want code %v and no server", reply, err, s.noServerCode)
	}
}

func (s *scene) isNoServer(reply *allocationpb.AllocationResponse, err error) bool {
	if s.noServerCode == codes.OK {
		return err == nil && proto.Size(reply) == 0
	}
	return status.Code(err) == s.noServerCode && status.Convert(err).Message() == wire.NoServerMessage
}

func TestNoServerCanBeAnEmptySuccess(t *testing.T) {
	t.Parallel()
	runOn(t, targets{"fake": fake(codes.OK)}, func(s *scene) {
		s.add(gameServer{})
		s.allocate(anyServer)
		s.wantNoServer(s.request(anyServer))
	})
}

func TestInvalidRequestsGetCode422(t *testing.T) {
	label := func(key, value string) string { return `"metadata": {"labels": {"` + key + `": "` + value + `"}}` }
	invalid := []struct{ request, field string }{
		{label("a b", ""), "spec.metadata.labels"},
		{label("", "v"), "spec.metadata.labels"},
		{label("Upper.example/k", "v"), "spec.metadata.labels"},
		{label("a/b/c", "v"), "spec.metadata.labels"},
		{label(strings.Repeat("p", 254)+"/k", "v"), "spec.metadata.labels"},
		{label("k", "-v"), "spec.metadata.labels"},
		{label("k", strings.Repeat("v", 64)), "spec.metadata.labels"},
		{`"metaPatch": {"annotations": {"a b": ""}}`, "spec.metadata.annotations"},
		{`"metadata": {"annotations": {"k": "` + strings.Repeat("v", 256<<10) + `"}}`, "spec.metadata.annotations"},
		{`"requiredGameServerSelector": {"matchLabels": {"k": "a b"}}`, "spec.required.labelSelector"},
		{`"preferredGameServerSelectors": [{"matchLabels": {"a b": ""}}]`, "spec.preferred[0].labelSelector"},
		{selecting(`{}, {"matchExpressions": [{"key": "k", "operator": "In"}]}`), "spec.selectors[1].labelSelector"},
		{selecting(`{"matchExpressions": [{"key": "k", "values": ["a b"]}]}`), "spec.selectors[0].labelSelector"},
		{selecting(`{"matchExpressions": [{"key": "k", "operator": "Exists", "values": ["v"]}]}`), "spec.selectors[0].labelSelector"},
		{selecting(`{"counters": {"rooms": {"minCount": 2, "maxCount": 1}}}`), "spec.selectors[0].counters[rooms]"},
		{selecting(`{"counters": {"rooms": {"maxAvailable": -1}}}`), "spec.selectors[0].counters[rooms]"},
		{selecting(`{"lists": {"players": {"minAvailable": -1}}}`), "spec.selectors[0].lists[players]"},
		{`"priorities": [{}]`, "spec.priorities[0]"},
		{`"counters": {"rooms": {"action": "Increment"}}`, "spec.counters[rooms]"},
		{`"counters": {"rooms": {"amount": 1}}`, "spec.counters[rooms]"},
		{`"counters": {"rooms": {"action": "Increment", "amount": -1}}`, "spec.counters[rooms]"},
		{`"counters": {"rooms": {"capacity": -1}}`, "spec.counters[rooms]"},
		{`"lists": {"players": {"capacity": -1}}`, "spec.lists[players].capacity"},
	}
	onEach(t, func(s *scene) {
		for _, test := range invalid {
			req := s.request(test.request)
			req.GameServerSelectors = append(req.GameServerSelectors, s.request(anyServer).GetGameServerSelectors()...)
			_, err := s.send(req)
			s.wantError(err, wire.InvalidCode, test.field)
		}
		s.wantNoServer(s.request(anyServer + ", " + label(strings.Repeat("p", 253)+"/K_.-9", strings.Repeat("v", 63))))
	})
}

func TestAnEmptyNamespaceIsNotTheDefaultOne(t *testing.T) {
	onEach(t, func(s *scene) {
		s.add(gameServer{})
		req := s.request(anyServer)
		req.Namespace = ""
		s.wantNoServer(req)
	})
}

func TestMultiClusterSetting(t *testing.T) {
	onEach(t, func(s *scene) {
		const policySelector = `"policySelector": {"matchLabels": {"conformance": "absent"}}`
		s.add(gameServer{})
		_, err := s.send(s.request(anyServer + `, "multiClusterSetting": {"enabled": true, ` + policySelector + `}`))
		s.wantError(err, codes.Unknown, wire.NoPolicyMessage)
		s.allocate(anyServer + `, "multiClusterSetting": {` + policySelector + `}`)
	})
}

func TestHealthIsServedForTheWholeServerOnly(t *testing.T) {
	onEach(t, func(s *scene) {
		health := grpc_health_v1.NewHealthClient(s.conn)
		reply, err := health.Check(s.ctx, &grpc_health_v1.HealthCheckRequest{})
		if reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			s.Errorf("got %v and %v, want SERVING", reply, err)
		}
		_, err = health.Check(s.ctx, &grpc_health_v1.HealthCheckRequest{Service: allocationpb.ServiceName})
		s.wantError(err, codes.NotFound, "unknown service")
	})
}

func TestAnUnknownClientCertificateGetsNoServer(t *testing.T) {
	onEach(t, func(s *scene) {
		s.add(gameServer{})
		unknown := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: "unknown"})
		conn := s.dial(mtls.Secret{Certificate: unknown.CertPEM, Key: unknown.KeyPEM})
		_, err := allocationpb.NewAllocationServiceClient(conn).Allocate(s.ctx, s.request(anyServer))
		s.wantError(err, codes.Unavailable, "") // the alert races with the closing of the connection
		s.allocate(anyServer)
	})
}
