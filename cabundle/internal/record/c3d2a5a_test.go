package record_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/pki/trust"
)

// Release c3d2a5a78d65 wrote these annotations for this bundle, while one of two
// replicas had moved from the first CA to the second, and each had vetoed the
// other's removal once. Never edit them: every later release must read them.
const (
	releasedBundle = `-----BEGIN CERTIFICATE-----
MIIBYjCCAQigAwIBAgIUboIwE35+8YqUTXseBe12v2yKal8wCgYIKoZIzj0EAwIw
DjEMMAoGA1UEAxMDb2xkMCAXDTI5MDEwMTAwMDAwMFoYDzIxMDAwMTAxMDAwMDAw
WjAOMQwwCgYDVQQDEwNvbGQwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAASLUGj2
GzXPpCs1G2lbpLcPMkNmzd1lkTUaOmOaP5MP5PtiNAofOzrfNZabMxd/YNgzAYjJ
3KIaT4+8rjKhVTCXo0IwQDAOBgNVHQ8BAf8EBAMCAYYwDwYDVR0TAQH/BAUwAwEB
/zAdBgNVHQ4EFgQUMsrJ3KFqPWWvp2SvMT1fxJ0/G3MwCgYIKoZIzj0EAwIDSAAw
RQIgYF9ifEwOSMELkWNGOSJMs1c1Rvj6hM3b/hMryoscPQMCIQD1r0kTg4hIF5px
DWuYIxdSxFakvHNJaxa80QxFqAoivA==
-----END CERTIFICATE-----
-----BEGIN CERTIFICATE-----
MIIBYjCCAQigAwIBAgIUM9PIYsXAJaduE2uV+0PRTnWz0/kwCgYIKoZIzj0EAwIw
DjEMMAoGA1UEAxMDbmV3MCAXDTI5MDEwMTAwMDAwMFoYDzIxMDAwMTAxMDAwMDAw
WjAOMQwwCgYDVQQDEwNuZXcwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAASlw6Qt
NR7ReDGEGbxTEATfjQtcC2Y4+SceaQsTkuFgvZy0Xhqf8kZRvm5KDVRnu/Bw60Ad
fNXmCVbaTA7RS9h0o0IwQDAOBgNVHQ8BAf8EBAMCAYYwDwYDVR0TAQH/BAUwAwEB
/zAdBgNVHQ4EFgQUxoMwt3TN3LHL5oVG7xbI9xKv2l4wCgYIKoZIzj0EAwIDSAAw
RQIgL975mgEGIBz5srGqA2ScmxLykMMrMNpL4pl2pKUAAqoCIQCWRa2nEW65Ku1x
1yRsoe4zYouGZal/O8410vgEb8ettA==
-----END CERTIFICATE-----
`
	releasedOnWebhooks  = `{"version":1,"servers":[{"target":"ValidatingWebhookConfiguration/shop","entry":"orders.example.com","host":"webhook.shop.svc","cas":[{"sha256":"68926d18abcace6cc75247bca6f6e05baff0f5ea70af573f088e091045b70231","added":"2030-01-01T00:00:00Z","dropped":"2030-01-01T01:11:00.123456789Z","overlapNanos":3600000000000,"kept":"2030-01-01T00:30:00Z"},{"sha256":"65ce50815ccdb5c817c32a0a77b8cf3ad496b44d87c899d8737f104578ed7bd6","added":"2030-01-01T00:10:00Z","kept":"2030-01-01T01:11:00Z"}]}]}`
	releasedOnConfigMap = `{"version":1,"servers":[{"target":"ConfigMap/shop/trust/ca.crt","host":"webhook.shop.svc","names":["webhook.shop.svc.cluster.local"],"cas":[{"sha256":"68926d18abcace6cc75247bca6f6e05baff0f5ea70af573f088e091045b70231","added":"2030-01-01T00:00:00Z","dropped":"2030-01-01T01:11:00.123456789Z","overlapNanos":3600000000000,"kept":"2030-01-01T00:30:00Z"},{"sha256":"65ce50815ccdb5c817c32a0a77b8cf3ad496b44d87c899d8737f104578ed7bd6","added":"2030-01-01T00:10:00Z","kept":"2030-01-01T01:11:00Z"}]}]}`
)

func TestVersion1AsReleaseC3d2a5aStoresIt(t *testing.T) {
	cas := trust.Fingerprints(trust.ParseBundle([]byte(releasedBundle)).CAs())
	require.Len(t, cas, 2)
	after := func(d time.Duration) time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(d) }
	listed := []record.CA{
		{SHA256: cas[0], Added: after(0), Dropped: after(71*time.Minute + 123456789), Overlap: time.Hour, Kept: after(30 * time.Minute)},
		{SHA256: cas[1], Added: after(10 * time.Minute), Kept: after(71 * time.Minute)},
	}
	for stored, want := range map[string]record.Server{
		releasedOnWebhooks:  {Target: "ValidatingWebhookConfiguration/shop", Entry: "orders.example.com", Host: "webhook.shop.svc", CAs: listed},
		releasedOnConfigMap: {Target: "ConfigMap/shop/trust/ca.crt", Host: "webhook.shop.svc", Names: []string{"webhook.shop.svc.cluster.local"}, CAs: listed},
	} {
		r, err := record.Parse(stored)
		require.NoError(t, err)
		assert.Equal(t, record.Record{Version: 1, Ledgers: []record.Server{want}}, r)
		assert.Equal(t, stored, r.String(), "a replica of that release must read what this one writes")
	}
	assert.Equal(t, "livecert/injected-cas", record.Annotation)
}
