package units

import (
	"errors"
	"testing"
	"time"
)

// refused stands for an error in the tables.
const refused = -1

func TestSizes(t *testing.T) {
	for text, want := range map[string]struct{ file, flag Size }{
		"0": {0, 0}, "7b": {7, 7}, "1048576": {refused, 1 << 20},
		"512M": {512 << 20, 512 << 20}, "512 m": {512 << 20, 512 << 20}, "2Gi": {2 << 30, 2 << 30}, "1.5GiB": {1536 << 20, 1536 << 20},
		"2GB": {2 << 30, 2 << 30}, "1kb": {1024, 1024}, "0.5T": {1 << 39, 1 << 39},
		"": {refused, refused}, "1,5G": {refused, refused}, "-1M": {refused, refused}, "1e3M": {refused, refused},
		"1ib": {refused, refused}, "1P": {refused, refused}, "9999999999T": {refused, refused},
	} {
		file := Size(refused)
		_ = file.UnmarshalText([]byte(text))
		flag, ok := ParseBinarySize(text)
		if !ok {
			flag = refused
		}
		if file != want.file || flag != want.flag {
			t.Errorf("%q: got %d in a file and %d as a flag, want %d", text, file, flag, want)
		}
	}
}

func TestDurations(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "30d": 30 * day, "1.5d": 36 * time.Hour, "65535d": 65535 * day,
		"": refused, "30": refused, "-1s": refused, "-1d": refused, "d": refused, "1h30d": refused, "999999d": refused,
	} {
		got := Duration(refused)
		if _ = got.UnmarshalText([]byte(text)); time.Duration(got) != want {
			t.Errorf("%q: got %v, want %v", text, time.Duration(got), want)
		}
	}
}

func FuzzWhatIsPrintedReadsBack(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "2GB", "30d", "1h30m"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var size, sizeAgain Size
		var duration, durationAgain Duration
		_, _ = size.UnmarshalText(text), duration.UnmarshalText(text)
		printedSize, _ := size.MarshalText()
		printedDuration, _ := duration.MarshalText()
		err := errors.Join(sizeAgain.UnmarshalText(printedSize), durationAgain.UnmarshalText(printedDuration))
		if err != nil || size != sizeAgain || duration != durationAgain {
			t.Errorf("%q was printed as %s and %s: %v", text, printedSize, printedDuration, err)
		}
	})
}
