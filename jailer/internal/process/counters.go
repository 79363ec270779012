package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Counters returns the numbers in a file of the process, such as "io" or "status", by name.
func (p *Process) Counters(file string) (map[string]int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID, file))
	counters := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		if n, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(value), " kB"), 10, 64); err == nil {
			counters[name] = n
		}
	}
	return counters, err
}
