package server

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// arrival is a gRPC call whose message has not been read yet. It counts until
// its timer either fires or is stopped, since gRPC may never run its handler.
type arrival struct {
	conn  *conn
	timer *time.Timer
	// The call as it came, which is cheaper to use than the stream's context.
	ctx    context.Context
	header metadata.MD
}

type arrivalKey struct{}

// expectMessage runs before gRPC spends a goroutine or a buffer on a call.
func (s *Server) expectMessage(ctx context.Context, header metadata.MD) (context.Context, error) {
	p, _ := peer.FromContext(ctx)
	a := &arrival{conn: p.AuthInfo.(*conn), ctx: ctx, header: header}
	// A connection with few of its own is let in, so one client's backlog stops only that client.
	if int(s.limits.arriving.Load()) >= max(s.limits.total/2, minArriving) && a.conn.arriving.Load() >= maxReceiving {
		return nil, s.overloaded(errors.New("too many requests are waiting to be read"))
	}
	a.count(1)
	ctx, cancel := context.WithCancel(ctx)
	a.timer = time.AfterFunc(bodyTimeout, func() { a.count(-1); cancel() })
	return context.WithValue(ctx, arrivalKey{}, a), nil
}

func (a *arrival) count(n int32) {
	a.conn.arriving.Add(n)
	a.conn.door.limits.arriving.Add(n)
}

func (s *Server) serveCall(_ any, stream grpc.ServerStream) error {
	req := new(allocationpb.AllocationRequest)
	a := stream.Context().Value(arrivalKey{}).(*arrival)
	client, err := a.conn.enter()
	if err == nil {
		defer a.conn.leave()
		a.conn.receiving <- struct{}{} // no holder outlasts its timer
		err = stream.RecvMsg(req)
		<-a.conn.receiving
	}
	if !a.timer.Stop() {
		return s.tooSlow()
	}
	if a.count(-1); err != nil {
		return err
	}
	reply, pairs, err := s.allocate(a.ctx, client, a.header.Get, req)
	if err != nil {
		return err
	}
	_ = stream.SendHeader(metadata.Pairs(pairs...)) // if it fails, so does the reply
	return stream.SendMsg(reply)
}
