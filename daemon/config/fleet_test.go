package config

import (
	"strings"
	"testing"
	"time"
)

func TestAFleetsDefaultsAndMistakes(t *testing.T) {
	t.Setenv(DatabaseVariable, "")
	complete := func(change func(*Fleet)) (Fleet, error) {
		f := Fleet{Database: "postgres://db.example.com", Objects: "https://s3.example.com/b", Listen: "10.0.0.1:9"}
		change(&f)
		return f.Complete()
	}
	for given, want := range map[Address]Address{"": "10.0.0.1:9", "[10.0.0.2]:7": "10.0.0.2:7", "[fd00::1]:7": "[fd00::1]:7"} {
		f, err := complete(func(f *Fleet) { f.Advertise, f.Lease, f.UploadEvery = given, Duration(time.Minute), new(Duration) })
		if err != nil || f.Advertise != want || f.Takeover != Duration(6*time.Minute) || *f.UploadEvery != 0 {
			t.Errorf("advertising %q: got %+v, %v", given, f, err)
		}
	}
	for cause, change := range map[string]func(*Fleet){
		DatabaseVariable: func(f *Fleet) { f.Database = "" },
		"fleet.objects":  func(f *Fleet) { f.Objects = "" },
		"fleet.lease":    func(f *Fleet) { f.Lease = Duration(time.Second) },
		"fleet.takeover": func(f *Fleet) { f.Takeover = Duration(59 * time.Second) },
	} {
		if _, err := complete(change); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that names %s", err, cause)
		}
	}
}
