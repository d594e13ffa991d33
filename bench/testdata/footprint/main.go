// This program prints the memory that it uses once it serves a certificate.
// BenchmarkFootprint builds it from this file, one host and one entry.
package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

type source interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	Start(context.Context) error
}

func main() {
	certs, err := open()
	check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	address := listener.Addr().(*net.TCPAddr)
	check(listener.Close())
	go func() { check(serve(context.Background(), certs, address)) }()

	for !handshake(certs, address) {
		time.Sleep(20 * time.Millisecond)
	}
	time.Sleep(300 * time.Millisecond) // for the rest of the start-up
	runtime.GC()
	debug.FreeOSMemory()

	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	statm, err := os.ReadFile("/proc/self/statm")
	check(err)
	var totalPages, residentPages int
	_, err = fmt.Sscan(string(statm), &totalPages, &residentPages)
	check(err)
	fmt.Println(stats.HeapAlloc+stats.StackInuse, residentPages*os.Getpagesize(), runtime.NumGoroutine())
}

func handshake(certs source, address net.Addr) bool {
	if cert, _ := certs.GetCertificate(nil); cert == nil {
		return false
	}
	conn, err := tls.Dial("tcp", address.String(), &tls.Config{InsecureSkipVerify: true})
	return err == nil && conn.Close() == nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
