package record_test

import (
	"crypto/x509"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cabundle/internal/record"
)

// Never edit these annotations: every later release must read them.
func TestVersion1(t *testing.T) {
	for name, stored := range map[string]string{
		"with a leader": `{"version":1,"servers":[{
		"target":"ValidatingWebhookConfiguration/shop", "entry":"orders.example.com", "host":"webhook.shop.svc",
		"seen":"2030-01-01T00:01:00Z", "issued":"2030-01-01T00:00:00Z", "cas":[
			{"sha256":"ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb", "added":"2030-01-01T00:00:00Z", "dropped":"2030-01-01T00:01:00Z"},
			{"sha256":"3e23e8160039594a33894f6564e1b1348bbd7a0088d42c4acb73eeaed59c009d", "added":"2030-01-01T00:01:00Z"}]}]}`,
		"with objections": `{"version":1,"servers":[{
		"target":"ConfigMap/shop/trust/ca.crt", "host":"spiffe://shop/worker", "cas":[
			{"sha256":"ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb", "added":"2030-01-01T00:00:00Z",
				"dropped":"2030-01-01T01:01:00.5Z", "overlapNanos":3600000000000, "kept":"2030-01-01T00:21:00Z"},
			{"sha256":"3e23e8160039594a33894f6564e1b1348bbd7a0088d42c4acb73eeaed59c009d", "added":"2030-01-01T00:01:00Z"}]}]}`,
	} {
		stored = strings.Join(strings.Fields(stored), "")
		r, err := record.Parse(stored)
		require.NoError(t, err, name)
		assert.JSONEq(t, stored, r.String(), name)
		old, current := r.Ledgers[0].CAs[0], r.Ledgers[0].CAs[1]
		assert.Equal(t, record.Fingerprint(&x509.Certificate{Raw: []byte("a")}), old.SHA256, name)
		assert.True(t, old.IsMarked(), name)
		assert.False(t, current.IsMarked(), name)
	}
}

func TestJunkReadsAsAnEmptyRecord(t *testing.T) {
	for _, junk := range []string{"", "null", "{", `{"version":1,"servers":7}`} {
		r, err := record.Parse(junk)
		require.NoError(t, err)
		assert.Equal(t, record.Record{Version: 1}, r)
	}
}
