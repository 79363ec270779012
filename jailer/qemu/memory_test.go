package qemu

import (
	"os"
	"testing"

	"glovebox/internal/must"
	"glovebox/jailer/internal/jail"
)

func TestOnlyRootsSealedMemoryIsAdopted(t *testing.T) {
	must.BeRoot(t)
	for _, c := range []struct {
		name         string
		seals, owner int
		adopted      bool
	}{
		{memfdPrefix + "a", templateSeals, 0, true},
		{memfdPrefix + "b", sizeSeals, 0, false},
		{memfdPrefix + "c", templateSeals, jail.FirstUID, false},
		{"other", templateSeals, 0, false},
	} {
		f := must.Get(newMemoryFile(c.name, c.seals, func(f *os.File) error { return f.Chown(c.owner, 0) }))(t)
		defer f.Close()
		ram, release := adoptMemory(os.Getpid(), int(f.Fd()))
		ok := ram != nil
		if ok != c.adopted {
			t.Fatalf("%+v: adopted is %t", c, ok)
		}
		if ok {
			defer release()
			held, release, err := holdMemory("a", nil)
			must.Do(t, err)
			defer release()
			if !os.SameFile(must.Get(held.Stat())(t), must.Get(f.Stat())(t)) {
				t.Error("a new clone does not share the adopted memory")
			}
		}
	}
}
