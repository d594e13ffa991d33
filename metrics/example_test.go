package metrics_test

import (
	"context"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/livecert/livecert/metrics"
	"github.com/livecert/livecert/provider/file"
)

func ExampleNewCollector() {
	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "tls.crt", Key: "tls.key"}}})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("api", certs))
	http.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	if err := certs.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
}
