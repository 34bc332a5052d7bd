package server

import (
	"errors"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/transport"
)

// maxReportedError is what a report keeps of each attempt's error.
const maxReportedError = 256

// reportHeader carries the rest of a call's report to an allocator.Client.
func reportHeader(report *allocator.Report) []string {
	sent := serverapi.Report{Policy: report.Policy, Endpoint: report.Endpoint, Region: report.Region}
	for _, a := range report.Attempts {
		attempt := serverapi.Attempt{
			Cluster: a.Cluster, Policy: a.Policy, Endpoint: a.Endpoint, ID: a.ID, Outcome: a.Outcome, Duration: a.Duration,
		}
		cause := a.Err
		if failure, ok := errors.AsType[*transport.Error](cause); ok {
			attempt.Stage = string(failure.Stage)
			attempt.Sent = failure.Sent
			attempt.Fix = failure.Fix
			cause = failure.Err
		}
		if cause != nil {
			attempt.Error = wire.Shorten(status.Convert(cause).Message(), maxReportedError)
		}
		sent.Attempts = append(sent.Attempts, attempt)
	}
	for _, passed := range report.PassedOver {
		sent.PassedOver = append(sent.PassedOver, serverapi.PassedOver(passed))
	}
	return sent.Header()
}
