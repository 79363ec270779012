package modprobe

import (
	"fmt"
	"testing"
	"testing/fstest"
)

var tree = fstest.MapFS{
	"modules.dep":     {Data: []byte("kernel/br_netfilter.ko: kernel/bridge.ko kernel/llc.ko\nkernel/bridge.ko: kernel/llc.ko\nkernel/fast.ko: \nkernel/slow.ko: \n")},
	"modules.alias":   {Data: []byte("alias rtnl-link-bridge bridge\nalias crypto-sum* fast\nalias crypto-sum slow\n")},
	"modules.builtin": {Data: []byte("kernel/fs/fuse/fuse.ko\n")},
}

func TestFind(t *testing.T) {
	for name, want := range map[string]string{
		"br-netfilter":     "[[kernel/llc.ko kernel/bridge.ko kernel/br_netfilter.ko]] <nil>",
		"rtnl-link-bridge": "[[kernel/llc.ko kernel/bridge.ko]] <nil>",
		"crypto-sum":       "[[kernel/fast.ko] [kernel/slow.ko]] <nil>",
		"fuse":             "[] <nil>",
		"llc.ko":           `[] the kernel has no module "llc.ko"`,
	} {
		if got, err := find(tree, name); fmt.Sprint(got, err) != want {
			t.Errorf("%s: got %v %v, want %s", name, got, err, want)
		}
	}
}

func TestParse(t *testing.T) {
	for want, args := range map[string][]string{
		"{[net-pf-10] [] false false true} <nil>":            {"-q", "--", "net-pf-10"},
		"{[bridge br_netfilter] [] false false false} <nil>": {"-va", "bridge", "br_netfilter"},
		"{[loop] [max_loop=4] false false false} <nil>":      {"loop", "max_loop=4"},
		"{[a b] [] true false false} <nil>":                  {"--remove", "a", "b"},
	} {
		if got, err := parse(args); fmt.Sprint(got, err) != want {
			t.Errorf("%q: got %v %v, want %s", args, got, err, want)
		}
	}
	for _, args := range [][]string{{}, {"-q"}, {"--show-depends", "tun"}, {"-vxa", "tun"}} {
		if _, err := parse(args); err == nil {
			t.Errorf("%q was accepted", args)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("-qa", "crypto-[", "bridge")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		r, err := parse([]string{a, b, c})
		if err != nil {
			return
		}
		candidates, _ := find(tree, r.names[0])
		for _, files := range candidates {
			if len(files) == 0 {
				t.Fatalf("%q has a candidate with no file", r.names[0])
			}
		}
	})
}
