package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestDemoSucceeds(t *testing.T) {
	var out strings.Builder
	status := run(t.Context(), &out, settings{})
	require.Zero(t, status, out.String())
	assert.Equal(t, renewals, strings.Count(out.String(), "volume updated"))
	assert.Regexp(t, `the watcher reports: .*tls\.crt`, out.String())
	assert.Regexp(t, `6 of 6 renewals served; [1-9]\d* admission reviews.*; 0 failed`, out.String())
}

func TestFailedReviewGivesANonZeroStatus(t *testing.T) {
	var out strings.Builder
	status := run(t.Context(), &out, settings{issuer: testcerts.NewCA("a CA that no client trusts")})
	assert.Equal(t, 1, status)
	assert.Contains(t, out.String(), "unknown authority")
	assert.Regexp(t, `FAILED: [1-9]\d* admission reviews failed`, out.String())
}

func TestInterruptGivesANonZeroStatus(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var out strings.Builder
	assert.Equal(t, 1, run(ctx, &out, settings{}))
	assert.Contains(t, out.String(), context.Canceled.Error())
}
