package journal

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

func TestNetworkFloodIsCountedAndHidesNoDenial(t *testing.T) {
	j := open(t, t.TempDir())
	log := j.Network("s")
	log.left[true] = 10
	for range 1000 {
		log.Record(log.Sequence()+1, 0, &v1.NetworkEvent{Allowed: true, BytesSent: 2}, nil)
	}
	log.Record(log.Sequence()+1, 0, &v1.NetworkEvent{Host: "bad\xff" + strings.Repeat("x", 5000)}, []string{"call"})
	log.Summarize()
	events := all(t, j, "s")
	if len(events) != 12 {
		t.Fatalf("%d events, want 10, the denial and a summary", len(events))
	}
	if denial := events[10]; len(denial.GetNetwork().GetHost()) > maxText+2 || denial.CallIds[0] != "call" {
		t.Errorf("the denial is %.200v", denial)
	}
	if s := events[11].GetNetworkSummary(); s.GetAllowed() != 990 || s.GetBytesSent() != 1980 || s.GetDenied() != 0 {
		t.Errorf("the summary is %v", s)
	}
	later := j.Network("s")
	if err := later.Recount(context.Background()); err != nil || later.left[true] != NetworkQuota-12 {
		t.Errorf("after a restart %d are left: %v", later.left[true], err)
	}
}

func TestOpeningIsStoredUnlessItsEndSharesTheCommit(t *testing.T) {
	j := open(t, t.TempDir())
	log := j.Network("s")
	request := func(path string, received uint64) *v1.NetworkEvent {
		return &v1.NetworkEvent{Allowed: true, Path: path, BytesReceived: received}
	}
	// No commit can begin meanwhile.
	j.delay = time.Hour
	log.Open(1, request("/short", 0), nil)
	log.Record(2, 1, request("/short", 1), nil)
	log.Open(3, request("/long", 0), []string{"call"})

	events := all(t, j, "s")
	if len(events) != 2 || !proto.Equal(events[0].GetNetwork(), request("/short", 1)) ||
		events[1].GetNetworkOpened().GetPath() != "/long" || events[1].CallIds[0] != "call" {
		t.Fatalf("while one request is open the log holds %v", events)
	}
	// The end comes after a restart.
	log = j.Network("s")
	if err := log.Recount(t.Context()); err != nil || log.Sequence() != 3 {
		t.Fatalf("after a restart the sequence is %d: %v", log.Sequence(), err)
	}
	log.Record(4, 3, request("/long", 2), nil)
	want := request("/long", 2)
	want.OpenedOffset = new(uint64(1))
	if events = all(t, j, "s"); len(events) != 3 || !proto.Equal(events[2].GetNetwork(), want) {
		t.Fatalf("after its end the log holds %v", events)
	}

	later := j.Network("s")
	if err := later.Recount(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, l := range []*NetworkLog{log, later} {
		if l.left[true] != NetworkQuota-2 || l.opensLeft != NetworkQuota-1 {
			t.Errorf("%d events and %d openings are left", l.left[true], l.opensLeft)
		}
	}
}

func TestSummariesKeepHostNamesWithinBounds(t *testing.T) {
	j := open(t, t.TempDir())
	log := j.Network("s")
	log.charge(2*NetworkQuota, 0, 0)
	summarize := func() *v1.NetworkSummary {
		log.Summarize()
		events := all(t, j, "s")
		return events[len(events)-1].GetNetworkSummary()
	}
	for i := range 1000 {
		log.Record(log.Sequence()+1, 0, &v1.NetworkEvent{Host: fmt.Sprint(i, ".example.com")}, nil)
	}
	for range 2 {
		log.Record(log.Sequence()+1, 0, &v1.NetworkEvent{Allowed: true, Host: "done.example.com", BytesSent: 3, BytesReceived: 5}, nil)
	}
	log.Open(log.Sequence()+1, &v1.NetworkEvent{Allowed: true, Host: "open.example.com"}, nil)
	s := summarize()
	if s.GetDenied() != 1000 || s.GetAllowed() != 2 || len(s.GetHosts()) != maxSummaryHosts+2 {
		t.Fatalf("the summary has %d denied, %d allowed and %d hosts", s.GetDenied(), s.GetAllowed(), len(s.GetHosts()))
	}
	for i, want := range []*v1.HostSummary{
		{Host: "255.example.com", Events: 1},
		{Host: "done.example.com", Allowed: true, Events: 2, BytesSent: 6, BytesReceived: 10},
		{Host: "open.example.com", Allowed: true},
	} {
		if got := s.Hosts[maxSummaryHosts-1+i]; !proto.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}

	if err := log.Recount(t.Context()); err != nil || log.hostBytesLeft[true] > hostBytesQuota-proto.Size(s) {
		t.Errorf("after a restart %d bytes of names are left: %v", log.hostBytesLeft[true], err)
	}
	log.charge(2*NetworkQuota, 0, 2*hostBytesQuota)
	log.Record(log.Sequence()+1, 0, &v1.NetworkEvent{Host: "late.example.com"}, nil)
	if s := summarize(); s.GetDenied() != 1 || len(s.GetHosts()) != 0 {
		t.Errorf("past the quota of names the summary is %v", s)
	}
}
