package confine

import (
	"bufio"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"glovebox/internal/termsafe"
)

const (
	// After outputBurst bytes, a program's output is logged at outputRate bytes a second, and the rest dropped.
	outputBurst = 16 << 10
	outputRate  = 256
	maxLine     = 2 << 10
)

// LogOutput returns a Command.Output, which the caller closes after Start.
func LogOutput(logger hclog.Logger, message string) (*os.File, error) {
	output, end, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer output.Close()
		budget := rate.NewLimiter(outputRate, outputBurst)
		for lines := bufio.NewReaderSize(output, maxLine); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			// An empty line costs the log its prefix.
			if budget.AllowN(time.Now(), len(line)+len(message)) {
				logger.Warn(message, "line", termsafe.Line(string(line)))
			}
		}
	}()
	return end, nil
}
