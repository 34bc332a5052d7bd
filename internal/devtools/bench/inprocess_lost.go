package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// measureLostWrites has three replicas write through a proxy, which turns the answer to every tenth stored write into a timeout.
func (m *inProcess) measureLostWrites(ctx context.Context, out io.Writer) error {
	apiServer, err := url.Parse(m.fleet.config.Host)
	if err != nil {
		return err
	}
	var stored atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(apiServer)
	proxy.Transport = m.fleet.client.Transport
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(answer *http.Response) error {
		if answer.Request.Method == http.MethodPatch && answer.StatusCode == http.StatusOK && stored.Add(1)%10 == 0 {
			return context.DeadlineExceeded
		}
		return nil
	}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusGatewayTimeout) }
	front := httptest.NewServer(proxy)
	defer front.Close()
	kubeconfig := m.rig.Path("lossy.kubeconfig")
	err = clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"lossy": {Server: front.URL}},
		Contexts:       map[string]*api.Context{"lossy": {Cluster: "lossy"}},
		CurrentContext: "lossy",
	}, kubeconfig)
	if err != nil {
		return err
	}

	link, err := m.connectReplicas(ctx, 3, kubeconfig)
	if err != nil {
		return err
	}
	defer link.close()
	result, err := m.load(ctx, link, m.serverRequest(), poissonArrivals(m.requests, 4*m.rate, 0))
	fmt.Fprintf(out, "\nWith %d stored writes answered by a timeout, %d calls were served and %d failed, and %d servers were taken.\n",
		stored.Load()/10, len(result.took), len(result.failed), result.servers)
	return err
}
