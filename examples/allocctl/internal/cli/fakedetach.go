package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// runDetached serves from a second process, and returns once that has written the file.
func (f *fakeFlags) runDetached(out *output) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(program, "fake", "--output=json", "--out="+f.path, "--clusters="+strings.Join(f.clusters, ","),
		fmt.Sprint("--servers=", f.servers), fmt.Sprint("--force=", f.force))
	var complaint bytes.Buffer
	child.Stderr = &complaint
	report, err := child.StdoutPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	var serving fakes
	if err := json.NewDecoder(report).Decode(&serving); err != nil {
		ended := child.Wait()
		if complaint.Len() == 0 {
			return errors.Join(err, ended)
		}
		return errors.New(strings.TrimPrefix(complaint.String(), "allocctl: "))
	}
	serving.PID = child.Process.Pid
	out.show(serving)
	return nil
}
