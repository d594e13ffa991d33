package crowd

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
)

// Traffic counts requests for one resource, other than watches.
type Traffic struct {
	// Patches has all of them, Accepted or not.
	Patches, Accepted, Conflicts int
	// Gets are of one object, and Pages of a list. ListBytes is the size of all
	// pages, and PageBytes that of the largest.
	Gets, Pages, ListBytes, PageBytes int
	// PeakInFlight is the most requests that one client had under way.
	PeakInFlight int
}

// A Wire counts what clients ask of one resource.
type Wire struct {
	Resource string

	mu       sync.Mutex
	traffic  Traffic
	inFlight int
}

// Take returns the counts since the last call.
func (w *Wire) Take() (t Traffic) {
	w.do(func() {
		t = w.traffic
		w.traffic = Traffic{}
	})
	return t
}

// Tap returns a copy of cfg for one client.
func (w *Wire) Tap(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &tap{wire: w, next: next} })
	return cfg
}

func (w *Wire) do(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *Wire) expectAccepted(n int) (err error) {
	w.do(func() {
		if w.traffic.Accepted < n {
			err = fmt.Errorf("too few patches were accepted: %+v", w.traffic)
		}
	})
	return err
}

func (w *Wire) expectQuiet() (err error) {
	w.do(func() {
		if w.inFlight > 0 {
			err = fmt.Errorf("%d requests are in flight", w.inFlight)
		}
	})
	return err
}

// A tap is the transport of one client.
type tap struct {
	wire     *Wire
	next     http.RoundTripper
	inFlight int
}

func (t *tap) RoundTrip(r *http.Request) (*http.Response, error) {
	w := t.wire
	counts := &w.traffic
	_, name, ours := strings.Cut(r.URL.Path, "/"+w.Resource)
	if !ours || r.URL.Query().Has("watch") {
		return t.next.RoundTrip(r)
	}
	w.do(func() {
		t.inFlight++
		w.inFlight++
		counts.PeakInFlight = max(counts.PeakInFlight, t.inFlight)
	})
	response, err := t.next.RoundTrip(r)
	w.do(func() {
		t.inFlight--
		w.inFlight--
		switch {
		case r.Method == http.MethodPatch:
			counts.Patches++
			if err == nil && response.StatusCode == http.StatusOK {
				counts.Accepted++
			} else if err == nil && response.StatusCode == http.StatusConflict {
				counts.Conflicts++
			}
		case name != "":
			counts.Gets++
		case err == nil:
			counts.Pages++
			response.Body = &page{ReadCloser: response.Body, wire: w}
		}
	})
	return response, err
}

// A page counts the bytes of one page of a list.
type page struct {
	io.ReadCloser
	wire *Wire
	size int
}

func (p *page) Read(buffer []byte) (int, error) {
	n, err := p.ReadCloser.Read(buffer)
	p.wire.do(func() {
		counts := &p.wire.traffic
		p.size += n
		counts.ListBytes += n
		counts.PageBytes = max(counts.PageBytes, p.size)
	})
	return n, err
}
