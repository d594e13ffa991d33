// This program is one replica of the released Guard, with Inject. The rollout
// test builds it inside a checkout of that release.
//
// It runs until standard input closes. Once it is ready, it prints the issuer of
// each certificate that it turns to.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/provider/file"
)

func main() {
	kubeconfig, webhook, dir := flag.String("config", "", ""), flag.String("webhook", "", ""), flag.String("dir", "", "")
	settle, overlap := flag.Duration("settle", 0, ""), flag.Duration("overlap", 0, "")
	flag.Parse()
	files := must(file.New(file.Options{Pairs: []file.Pair{{Cert: *dir + "/tls.crt", Key: *dir + "/tls.key"}}, CA: *dir + "/ca.crt"}))
	certs := must(cabundle.Guard(must(clientcmd.BuildConfigFromFlags("", *kubeconfig)), files, cabundle.GuardOptions{
		Targets: []cabundle.Target{cabundle.ValidatingWebhook(*webhook)}, Inject: true, Settle: *settle, Overlap: *overlap,
	}))
	go func() { log.Fatal(certs.Start(context.Background())) }()
	go func() {
		last := ""
		for range time.Tick(20 * time.Millisecond) {
			if certs.Ready(nil) != nil {
				continue
			}
			if issuer := must(certs.GetCertificate(nil)).Leaf.Issuer.CommonName; issuer != last {
				last = issuer
				fmt.Println(issuer)
			}
		}
	}()
	must(io.Copy(io.Discard, os.Stdin))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
