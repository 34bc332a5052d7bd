package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// podSpec is what decides how a pod's program runs.
type podSpec struct {
	ServiceAccountName           string
	AutomountServiceAccountToken bool
	InitContainers               []container
	Containers                   [1]container
	Volumes                      []volume
}

type container struct {
	Command, Args []string
	Env           []variable
	VolumeMounts  []struct{ Name, MountPath string }
	Ports         []struct {
		Name          string
		ContainerPort int
	}
	StartupProbe, ReadinessProbe, LivenessProbe probe
}

type variable struct {
	Name, Value string
	ValueFrom   struct {
		SecretKeyRef *struct{ Name, Key string }
		FieldRef     *struct{ FieldPath string }
	}
}

type volume struct {
	Name   string
	Secret *struct {
		SecretName string
		Optional   bool
	}
	ConfigMap *struct{ Name string }
	Projected *struct{} // the account's token
}

type probe struct{ HTTPGet struct{ Path, Port string } }

// address returns that of the container's port with the name.
func (c container) address(port string) string {
	for _, p := range c.Ports {
		if p.Name == port {
			return fmt.Sprintf("127.0.0.1:%d", p.ContainerPort)
		}
	}
	return ""
}

// pod stands in for the kubelet. Its command has the arguments, variables, files and account of a pod that the API server holds.
// Paths under /etc start at root, the account's token is in a kubeconfig, and the store's Service leads to a port on loopback.
type pod struct {
	release *release
	spec    podSpec
	root    string
}

func (r *release) pod(object, specPath string) *pod {
	return &pod{release: r, spec: decodeField[podSpec](r, object, specPath), root: r.t.TempDir()}
}

// command runs the init containers, and returns the main one. The flags come last, and so win.
func (p *pod) command(flags ...string) *exec.Cmd {
	for _, c := range p.spec.InitContainers {
		_, err := output(p.commandOf(c))
		must(p.release.t, err)
	}
	cmd := p.commandOf(p.spec.Containers[0])
	cmd.Args = append(cmd.Args, flags...)
	p.syncVolumes()
	return cmd
}

func (p *pod) commandOf(c container) *exec.Cmd {
	r := p.release
	name := "allocator-server" // the image's entry point
	if len(c.Command) > 0 {
		name = c.Command[0]
	}
	cmd := exec.Command(r.program(name))
	cmd.Env = []string{"HOME=" + p.root, "GORACE=atexit_sleep_ms=0"}
	var references []string // a variable can refer only to those before it
	expand := func(text string) string { return strings.NewReplacer(references...).Replace(text) }
	for _, v := range c.Env {
		value := expand(p.valueOf(v))
		references = append(references, "$("+v.Name+")", value)
		cmd.Env = append(cmd.Env, r.resolveStore(p.underRoot(v.Name+"="+value)))
	}
	for _, arg := range c.Args {
		cmd.Args = append(cmd.Args, p.underRoot(expand(arg)))
	}
	if p.hasToken(c) {
		token := r.kubectl("create", "token", p.spec.ServiceAccountName)
		cmd.Env = append(cmd.Env, "KUBECONFIG="+r.kubeconfig(token))
	}
	return cmd
}

func (p *pod) hasToken(c container) bool {
	for _, mount := range c.VolumeMounts {
		isToken := func(v volume) bool { return v.Name == mount.Name && v.Projected != nil }
		if mount.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount" && slices.ContainsFunc(p.spec.Volumes, isToken) {
			return true
		}
	}
	return p.spec.AutomountServiceAccountToken
}

func (p *pod) underRoot(text string) string {
	return strings.ReplaceAll(text, "=/etc/", "="+p.root+"/etc/")
}

func (p *pod) valueOf(v variable) string {
	switch from := v.ValueFrom; {
	case from.SecretKeyRef != nil:
		return string(p.secret(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
	case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
		return p.release.namespace
	default:
		return v.Value
	}
}

func (p *pod) secret(name string) map[string][]byte {
	return decodeField[map[string][]byte](p.release, "secret/"+name, ".data")
}

// syncVolumes writes the present content of each mounted Secret and ConfigMap.
func (p *pod) syncVolumes() {
	volumes := map[string]volume{}
	for _, v := range p.spec.Volumes {
		volumes[v.Name] = v
	}
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		must(p.release.t, os.MkdirAll(filepath.Join(p.root, mount.MountPath), 0o700))
		for name, data := range p.filesOf(volumes[mount.Name]) {
			write(p.release.t, filepath.Join(p.root, mount.MountPath, name), data)
		}
	}
}

func (p *pod) filesOf(v volume) map[string][]byte {
	if v.Secret != nil {
		if v.Secret.Optional && p.release.kubectl("get", "--ignore-not-found", "secret", v.Secret.SecretName) == "" {
			return nil
		}
		return p.secret(v.Secret.SecretName)
	}
	files := map[string][]byte{}
	for name, text := range decodeField[map[string]string](p.release, "configmap/"+v.ConfigMap.Name, ".data") {
		files[name] = []byte(text)
	}
	return files
}

// resolveStore stands in for DNS and for the Service of the bundled store.
func (r *release) resolveStore(variable string) string {
	before, address, found := strings.Cut(variable, "@allocrouter-valkey")
	if !found {
		return variable
	}
	port := ":" + r.field("service/allocrouter-valkey", ".spec.ports[0].port")
	if address != port && address != "."+r.namespace+".svc"+port {
		r.t.Fatalf("the store's Service is not at allocrouter-valkey%s", address)
	}
	return fmt.Sprint(before, "@127.0.0.1:", r.storePort())
}

func (r *release) storePort() int {
	if r.valkeyPort == 0 {
		r.valkeyPort = freePorts(r.t, 1)[0]
	}
	return r.valkeyPort
}

// startValkey runs the bundled store, unless it runs. A pod of the server must have written the password.
func (r *release) startValkey() {
	if r.valkey != nil {
		return
	}
	need(r.t, "valkey-server", "conda-forge has it")
	pod := r.pod("deployment/allocrouter-valkey", ".spec.template.spec")
	cmd := pod.command("--bind", "127.0.0.1", "--port", fmt.Sprint(r.storePort()))
	cmd.Dir = pod.root
	r.valkey = start(r.t, cmd)
}

// startReaper returns the address of its metrics too.
func (r *release) startReaper() (reaper *process, metrics string) {
	metrics = fmt.Sprint("127.0.0.1:", freePorts(r.t, 1)[0])
	pod := r.pod("deployment/allocrouter-reaper", ".spec.template.spec")
	c := pod.spec.Containers[0]
	wantText(r.t, strings.Join(c.Args, " "), "--metrics-address="+strings.TrimPrefix(c.address("metrics"), "127.0.0.1"))
	return start(r.t, pod.command("--metrics-address="+metrics)), metrics
}
