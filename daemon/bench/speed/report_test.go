package speed

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/jailer"
)

func seriesOf(milliseconds ...int) *series {
	s := &series{}
	for _, ms := range milliseconds {
		took := time.Duration(ms) * time.Millisecond
		s.samples = append(s.samples, sample{total: took, phases: []phase{{"all", took}}})
	}
	return s
}

func TestReportJudgesMedians(t *testing.T) {
	r := newReport(jailer.Info{Name: "qemu", Emulated: true}, jailer.Spec{}, 100)
	r.addTimes("create", seriesOf(900, 125, 110), seriesOf(100, 90, 101))
	r.addMemory("memory", weight{40, 8}, weight{vmms: 40})
	if m := r.Measures["create"]; r.Ratios["create"] != 1.25 || !m.Met || m.OverFloor != 25 || m.Glovebox.P99 != 900 {
		t.Errorf("create is %+v", m)
	}
	text := strings.Join(strings.Fields(r.Text()), " ")
	for _, want := range []string{
		"not bare-metal times",
		"create ms 3 125.0 900.0 100.0 101.0 +25.0 1.25 1.25 met",
		"memory MiB 1 48.0 48.0 40.0 40.0 +8.0 1.20 1.15 missed",
		"glovebox 40.0 VMM 8.0 daemon",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, r.Text())
		}
	}
}

func TestReportSaysWhatReflinksChange(t *testing.T) {
	for reflinks, want := range map[bool]float64{true: 1, false: 1.25} {
		r := newReport(jailer.Info{Name: jailer.Firecracker}, jailer.Spec{}, 100)
		r.Reflinks = reflinks
		r.addTimes("fork", seriesOf(110), seriesOf(100))
		if m := r.Measures["fork"]; m.Target != want || m.Met == reflinks || strings.Contains(r.Text(), "no reflinks") == reflinks {
			t.Errorf("with reflinks %t:\n%s", reflinks, r.Text())
		}
	}
	var b bench
	if err := b.measureSteps(t.Context()); err != nil || !strings.Contains(b.report.Text(), "steps is skipped: --snapshot-steps needs reflinks") {
		t.Errorf("%v:\n%s", err, b.report.Text())
	}
}

func TestMarginalMemoryLeavesOutWhatIsShared(t *testing.T) {
	b, alive := bench{Options: Options{Sessions: 5}}, 0.0
	mean, marginal, err := b.weighHalves(func(more int) (weight, error) {
		alive += float64(more)
		return weight{100 + 10*alive, 50 + alive}, nil
	})
	if err != nil || mean != (weight{30, 11}) || marginal != (weight{10, 1}) {
		t.Errorf("the mean is %v, and the marginal %v: %v", mean, marginal, err)
	}
}

func TestInterleaveRotatesAndSkipsTheFirstRound(t *testing.T) {
	var order string
	side := func(name string) *series {
		return &series{take: func() (sample, error) {
			order += name
			return sample{total: time.Duration(len(order))}, nil
		}}
	}
	a, b := side("a"), side("b")
	if err := interleave(2, a, b); err != nil || order != "abbaab" || len(a.samples) != 2 || a.samples[0].total != 4 {
		t.Errorf("the order is %s, and a has %v: %v", order, a.samples, err)
	}
}

func TestLogGivesASampleItsOwnSteps(t *testing.T) {
	var lines string
	for second := range 4 {
		lines += fmt.Sprintf(`{"@message":"step","@timestamp":"2020-01-01T00:00:0%d.500000Z","step":"s%[1]d","took":7}`+"\n", second)
	}
	l := followLog(strings.NewReader(lines + "glovebox: no kernel\n"))
	if err := l.await(t.Context(), func() bool { return l.ready }); err == nil || !strings.Contains(err.Error(), "no kernel") {
		t.Errorf("a daemon that ended gave %v", err)
	}
	got := l.during(sample{start: time.Date(2020, 1, 1, 0, 0, 1, 0, time.UTC), total: 2 * time.Second})
	if !slices.Equal(got, []phase{{"s1", 7}, {"s2", 7}}) {
		t.Errorf("the steps are %v", got)
	}
}
