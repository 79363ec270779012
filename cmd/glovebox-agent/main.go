// Command glovebox-agent is the init of a Glovebox guest.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	guestagent "glovebox/guest-agent"
)

func main() {
	if program := guestagent.Programs[filepath.Base(os.Args[0])]; program != nil {
		os.Exit(program(os.Args[1:]))
	}
	fmt.Fprintln(os.Stderr, "glovebox-agent:", guestagent.Run())
	os.Exit(1)
}
