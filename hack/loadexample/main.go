// Command loadexample builds the image that the manifests of examples/operator
// name, without Docker, and loads it with the command in $LOAD_IMAGE.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/livecert/livecert/internal/testing/podimage"
)

const tag = "example.invalid/operator:dev"

func main() {
	operator := podimage.Program{Name: "operator", Package: "./examples/operator"}
	if err := podimage.Load(context.Background(), tag, operator); err != nil {
		fmt.Fprintln(os.Stderr, "loadexample:", err)
		os.Exit(1)
	}
	fmt.Println("Loaded", tag)
}
