package attempts

import (
	"testing"

	v1 "glovebox/proto/glovebox/v1"
)

func TestBestLeavesTestsAloneAndThenIsSmall(t *testing.T) {
	finished, passed := &v1.RunEnded{Reason: v1.RunEndReason_RUN_END_REASON_FINISHED}, &Check{Passed: true}
	worstFirst := []*Attempt{
		{Check: passed, end: finished, TestFiles: []string{"a_test.go"}}, {Check: passed},
		{Check: passed, end: finished, Added: 9}, {Check: passed, end: finished, Added: 1, Deleted: 1},
	}
	all := []*Attempt{{end: finished}, {end: finished, Check: &Check{}}}
	if best(all) != nil {
		t.Error("one that did not pass was chosen")
	}
	for i, at := range worstFirst {
		if all = append(all, at); best(all) != at {
			t.Errorf("%d was not chosen over those before it", i)
		}
	}
}

func TestTestFilesByTheirNames(t *testing.T) {
	for file, want := range map[string]bool{
		"tests/a.py": true, "a/test_b.py": true, "a_test.go": true, "a.spec.ts": true, "src/__tests__/a.js": true, "ParserTest.java": true,
		"conftest.py": true, "Makefile": true, "ci/verify.sh": true, "latest.py": false, "contest/a.c": false, "special.rb": false, "package.json": false,
	} {
		if isTest(file, "make check && ./ci/verify.sh") != want {
			t.Errorf("%s: want %v", file, want)
		}
	}
}
