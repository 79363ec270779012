package probe

import (
	"fmt"
	"testing"
)

const table = `  sl  local_address rem_address   st tx_queue rx_queue
   0: 02FF13C6:A000 010012C6:01BB 01 00000000:00000000
   1: 0100007F:A001 0100007F:1538 01 00000000:00000000
   2: 020011AC:A002 030011AC:1538 01 00000000:00000000
   3: 02FF13C6:A003 010012C6:01BB 02 00000000:00000000
   4: 02FF13C6:A004 010012C6:01BB 06 00000000:00000000
   0: 0000000000000000FFFF0000020011AC:A005 0000000000000000FFFF0000020012C6:0050 05 00000000:00000000
`

func TestOnlyOpenConnectionsToTheGatewayAreProbed(t *testing.T) {
	var got string
	for _, c := range parseTable(table) {
		got += fmt.Sprintln(c.local, c.remote)
	}
	if want := "198.19.255.2:40960 198.18.0.1:443\n172.17.0.2:40965 198.18.0.2:80\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(table)
	f.Fuzz(func(t *testing.T, table string) {
		for _, c := range parseTable(table) {
			if packet := c.segment(); len(packet) != 40 {
				t.Fatalf("%v has a segment of %d bytes", c, len(packet))
			}
		}
	})
}
