package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// commandsUnder returns the shell blocks of one section.
func commandsUnder(t *testing.T, readme, heading string) []string {
	t.Helper()
	_, section, _ := strings.Cut(readme, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var blocks []string
	for _, match := range shellBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks, "the README has no commands under %q", heading)
	return blocks
}

// The commands of the example's README run as they stand, on the example as it is shipped.
func TestExampleReadme(t *testing.T) {
	scenario(t)
	for _, heading := range []string{"With the rotator", "With files"} {
		t.Run(heading, func(t *testing.T) {
			t.Parallel()
			name := newName()
			readme := readExample(t, "README.md", name)
			dir := copyManifests(t, name)
			shell := func(commands string) (string, error) {
				command := exec.CommandContext(ctx, "bash", "-e", "-c", commands)
				command.Dir = dir
				command.WaitDelay = callPause // A kubectl that outlives an interrupted shell must not hold up the cleanup.
				output, err := command.CombinedOutput()
				return string(output), err
			}
			run := func(commands string) {
				output, err := shell(commands)
				require.NoError(t, err, "%s\n%s", commands, output)
			}
			created := []client.Object{
				&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
				&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name + "-demo"}},
				&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name + "-inject-ca"}},
				&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name + "-inject-ca"}},
				&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}},
			}
			t.Cleanup(func() { remove(t, created...) })

			run(commandsUnder(t, readme, heading)[0])
			try := commandsUnder(t, readme, "Try it")
			run(try[0])
			// A shell is quicker than a reader, and may come before the Service has its route.
			await(t, "the webhook's warning", func() error {
				output, err := shell(try[1])
				if err != nil || !strings.Contains(output, "Warning: please add an owner label") {
					return fmt.Errorf("kubectl said: %s", output)
				}
				return nil
			})

			run(commandsUnder(t, readme, "Remove it")[0])
			for _, object := range created {
				require.ErrorContains(t, cluster.Client.Get(ctx, client.ObjectKeyFromObject(object), object), "not found")
			}
		})
	}
}

// copyManifests returns a directory that has the example's deploy directory.
func copyManifests(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "deploy"), 0o700))
	manifests, err := os.ReadDir(filepath.Join(exampleDir, "deploy"))
	require.NoError(t, err)
	for _, manifest := range manifests {
		path := filepath.Join("deploy", manifest.Name())
		require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(readExample(t, path, name)), 0o600))
	}
	return dir
}
