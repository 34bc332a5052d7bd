package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// Here and in the other files, names are spelt out. The product's constants would change along with the product.
const (
	allocateMethod = "/allocation.AllocationService/Allocate"
	allocatePath   = "/gameserverallocation"
)

const callTimeout = 20 * time.Second

// client calls the server as a matchmaker would.
type client struct {
	conn *grpc.ClientConn
	http *http.Client
	url  string
}

// answer is the result of an allocation over either protocol.
type answer struct {
	gameServer  string
	headerNames []string
	err         error
}

// cameFrom relies on the fakes naming their game servers after themselves.
func (a answer) cameFrom(cluster string) bool { return strings.HasPrefix(a.gameServer, cluster+"-") }

func newClient(r *rig.Rig, server *rig.Server) (*client, error) {
	secret := r.Client()
	config, err := rig.ClientTLS(secret)
	if err != nil {
		return nil, err
	}
	conn, err := rig.Dial(server.Address, secret)
	if err != nil {
		return nil, err
	}
	config.NextProtos = []string{"http/1.1"}
	return &client{
		conn: conn,
		http: &http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: callTimeout},
		url:  "https://" + server.Address + allocatePath,
	}, nil
}

func (c *client) close() {
	c.conn.Close()
	c.http.CloseIdleConnections()
}

// overGRPC allocates, with headers given as name, value pairs.
func (c *client) overGRPC(ctx context.Context, headers ...string) answer {
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, headers...), callTimeout)
	defer cancel()
	var reply allocationpb.AllocationResponse
	var replyHeaders metadata.MD
	err := c.conn.Invoke(ctx, allocateMethod, &allocationpb.AllocationRequest{}, &reply, grpc.Header(&replyHeaders))
	return answer{gameServer: reply.GetGameServerName(), headerNames: slices.Collect(maps.Keys(replyHeaders)), err: err}
}

// overREST allocates, with headers given as name, value pairs.
func (c *client) overREST(ctx context.Context, headers ...string) answer {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader("{}"))
	if err != nil {
		return answer{err: err}
	}
	for pair := range slices.Chunk(headers, 2) {
		value := pair[1]
		if strings.HasSuffix(pair[0], "-bin") {
			value = base64.StdEncoding.EncodeToString([]byte(value))
		}
		request.Header.Add(pair[0], value)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close()

	var reply struct{ GameServerName string }
	err = json.NewDecoder(response.Body).Decode(&reply)
	if response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return answer{gameServer: reply.GameServerName, headerNames: slices.Collect(maps.Keys(response.Header)), err: err}
}
