package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// podSpec is what decides how a pod's program runs.
type podSpec struct {
	ServiceAccountName           string
	AutomountServiceAccountToken bool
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
	ValueFrom   struct{ SecretKeyRef *struct{ Name, Key string } }
}

type volume struct {
	Name   string
	Secret *struct {
		SecretName string
		Optional   bool
	}
	ConfigMap *struct{ Name string }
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
// Two things differ: paths under /etc start at root, and the account's token is in a kubeconfig.
type pod struct {
	release *release
	spec    podSpec
	root    string
}

func (r *release) pod(object, specPath string) *pod {
	return &pod{release: r, spec: decodeField[podSpec](r, object, specPath), root: r.t.TempDir()}
}

func (p *pod) command() *exec.Cmd {
	r := p.release
	c := p.spec.Containers[0]
	name := "allocator-server" // the image's entry point
	if len(c.Command) > 0 {
		name = c.Command[0]
	}
	cmd := exec.Command(program(r.t, name))
	for _, arg := range c.Args {
		cmd.Args = append(cmd.Args, p.underRoot(arg))
	}
	cmd.Env = []string{"HOME=" + p.root, "GORACE=atexit_sleep_ms=0"}
	for _, v := range c.Env {
		cmd.Env = append(cmd.Env, p.underRoot(v.Name+"="+p.valueOf(v)))
	}
	if p.spec.AutomountServiceAccountToken {
		token := r.kubectl("create", "token", p.spec.ServiceAccountName)
		cmd.Env = append(cmd.Env, "KUBECONFIG="+r.kubeconfig(token))
	}
	p.syncVolumes()
	return cmd
}

func (p *pod) underRoot(text string) string {
	return strings.ReplaceAll(text, "=/etc/", "="+p.root+"/etc/")
}

func (p *pod) valueOf(v variable) string {
	ref := v.ValueFrom.SecretKeyRef
	if ref == nil {
		return v.Value
	}
	return string(p.secret(ref.Name)[ref.Key])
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
