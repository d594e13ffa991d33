package kubeclient_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

// A faultyServer has one object, named "hooks". It ends each watch after five seconds.
type faultyServer struct{ code atomic.Int32 }

func (s *faultyServer) RoundTrip(r *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: int(s.code.Load()), Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	switch {
	case response.StatusCode != http.StatusOK:
	case r.URL.Query().Has("watch"):
		body, end := io.Pipe()
		time.AfterFunc(5*time.Second, func() { _ = end.Close() })
		response.Body = body
	case strings.HasSuffix(r.URL.Query().Get("fieldSelector"), "=hooks"):
		response.Body = io.NopCloser(strings.NewReader(`{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"hooks","resourceVersion":"1"}}]}`))
	default:
		response.Body = io.NopCloser(strings.NewReader(`{"metadata":{"resourceVersion":"1"},"items":[]}`))
	}
	return response, nil
}

// answer has the server give code for a minute.
func (s *faultyServer) answer(code int32) {
	s.code.Store(code)
	time.Sleep(time.Minute)
	synctest.Wait()
}

type unheard struct{}

func (unheard) Watching()    {}
func (unheard) Changed()     {}
func (unheard) Failed(error) {}

func startCache(t *testing.T, spec target.Spec) (*faultyServer, *kubeclient.Cache) {
	t.Helper()
	server := &faultyServer{}
	server.code.Store(http.StatusOK)
	client, disconnect, err := kubeclient.Connect(&rest.Config{Host: "http://127.0.0.1", Transport: server})
	require.NoError(t, err)
	var group kubewatch.Group
	cache := client.NewCache(&group, spec)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { group.Run(ctx, unheard{}) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
		disconnect()
	})
	server.answer(http.StatusOK)
	return server, cache
}

func TestObjectOutlastsFailuresUnlessItIsOptionalAndDenied(t *testing.T) {
	required := target.Named(target.ValidatingWebhook, "hooks")
	for name, test := range map[string]struct {
		spec target.Spec
		code int32
		kept bool
	}{
		"required and denied":   {required, http.StatusForbidden, true},
		"optional in an outage": {required.AsOptional(), http.StatusServiceUnavailable, true},
		"optional and denied":   {required.AsOptional(), http.StatusForbidden, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, cache := startCache(t, test.spec)
				require.True(t, cache.Objects()[0].Exists)
				server.answer(test.code)
				assert.Equal(t, test.kept, cache.Objects()[0].Exists)
				assert.Equal(t, test.kept, cache.Failing())
				assert.Equal(t, !test.kept, apierrors.IsForbidden(cache.Objects()[0].ReadErr))

				server.answer(http.StatusOK)
				assert.True(t, cache.Objects()[0].Exists)
				assert.False(t, cache.Failing())
			})
		})
	}
}

func TestTargetWithNoObjectKeepsItsPointer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cache := startCache(t, target.Named(target.ValidatingWebhook, "missing").AsOptional())
		absent := cache.Objects()[0]
		server.answer(http.StatusServiceUnavailable)
		assert.Same(t, absent, cache.Objects()[0])

		server.answer(http.StatusForbidden)
		unread := cache.Objects()[0]
		require.Error(t, unread.ReadErr)
		server.answer(http.StatusForbidden)
		assert.Same(t, unread, cache.Objects()[0])
	})
}
