package trust

import (
	"bytes"
	"database/sql"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"glovebox/guest-agent/internal/agenttest"
	"glovebox/guest-agent/internal/rootfs"
	"glovebox/internal/must"
)

func newCA(t testing.TB) (CA, string) {
	text := agenttest.CA(t)
	return must.Get(Parse(text))(t), string(text)
}

func TestRemoveFromBundles(t *testing.T) {
	ca, ours := newCA(t)
	_, other := newCA(t)
	trusted := string(pem.EncodeToMemory(&pem.Block{Type: "TRUSTED CERTIFICATE", Bytes: append(slices.Clone(ca.cert.Raw), 0x30, 0)}))
	for bundle, want := range map[string]string{
		other + ours + other:                            other + other,
		"-----BEGIN BROKEN\n" + ours + "no end":         "-----BEGIN BROKEN\nno end",
		"# Test CA\n" + trusted + "\n# Other\n" + other: "# Other\n" + other,
		ours + "\n" + other + ours:                      "\n" + other,
	} {
		if got := must.Get(ca.Remove([]byte(bundle)))(t); string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func emptyJKS() []byte {
	body := append(slices.Clone(jksHeader), 0, 0, 0, 0)
	return append(body, jksDigest(body)...)
}

func FuzzAddAndRemove(f *testing.F) {
	ca, _ := newCA(f)
	other, text := newCA(f)
	f.Add([]byte(strings.TrimSpace(text)))
	for _, empty := range [][]byte{emptyJKS(), wrapPKCS12(nil)} {
		f.Add(must.Get(other.AddToKeystore(empty))(f))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// The digest would keep the fuzzer from the entries.
		sealed := append(slices.Clone(data[:max(0, len(data)-20)]), jksDigest(data[:max(0, len(data)-20)])...)
		for _, store := range [][]byte{data, sealed} {
			if without, _ := ca.Remove(store); !bytes.Equal(without, store) {
				continue
			}
			for _, add := range []func([]byte) ([]byte, error){ca.AddToBundle, ca.AddToKeystore} {
				added, err := add(store)
				if err != nil {
					continue
				}
				if again := must.Get(add(added))(t); len(added) <= len(store) || !bytes.Equal(again, added) {
					t.Fatalf("%d bytes became %d, and then %d", len(store), len(added), len(again))
				}
				if got := must.Get(ca.Remove(added))(t); !bytes.Equal(got, store) {
					t.Fatalf("got %q back from %q", got, store)
				}
			}
		}
	})
}

func TestKeystoresWithKeytool(t *testing.T) {
	if _, err := exec.LookPath("keytool"); err != nil {
		t.Skip("needs Java's keytool")
	}
	ca, _ := newCA(t)
	for _, kind := range []string{"JKS", "PKCS12"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			store := filepath.Join(t.TempDir(), "cacerts")
			keytool := func(args ...string) string {
				out, err := exec.Command("keytool", append(args, "-keystore", store, "-storetype", kind, "-storepass", jksPassword, "-J-Duser.language=en",
					"-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE")...).CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, out)
				}
				return string(out)
			}
			edit := func(change func([]byte) ([]byte, error)) {
				must.Do(t, os.WriteFile(store, must.Get(change(must.Get(os.ReadFile(store))(t)))(t), 0o600))
			}
			keytool("-genkeypair", "-alias", "key", "-keyalg", "EC", "-dname", "CN=key", "-keypass", jksPassword)
			edit(ca.AddToKeystore)
			// This has keytool write the CA in its own way.
			keytool("-importcert", "-noprompt", "-alias", "later", "-file", must.TempFile(t, agenttest.CA(t)).Name())
			if list := keytool("-list"); strings.Count(list, "trustedCertEntry") != 2 || !strings.Contains(list, ca.alias()) {
				t.Errorf("with the CA: %s", list)
			}
			edit(ca.Remove)
			if list := keytool("-list"); !strings.Contains(list, "2 entries") || strings.Contains(list, ca.alias()) {
				t.Errorf("without the CA: %s", list)
			}
		})
	}
}

func TestKeystoreWithAnotherPasswordIsLeftAlone(t *testing.T) {
	ca, _ := newCA(t)
	store := emptyJKS()
	store[len(store)-1]++
	if _, err := ca.AddToKeystore(store); err == nil {
		t.Error("its digest was replaced")
	}
}

func TestNSSDatabaseIsSQLite(t *testing.T) {
	ca, _ := newCA(t)
	dir := t.TempDir()
	must.Do(t, ca.WriteNSSDatabase(dir))
	db := must.Get(sql.Open("sqlite", dir+"/cert9.db"))(t)
	defer db.Close()
	var check string
	var cert []byte
	must.Do(t, db.QueryRow("PRAGMA integrity_check").Scan(&check))
	must.Do(t, db.QueryRow("SELECT c.a11 FROM nssPublic c JOIN nssPublic t USING (a81, a82) WHERE c.a0 = x'00000001' AND t.ace536358 = x'ce534352'").Scan(&cert))
	if check != "ok" || !bytes.Equal(cert, ca.cert.Raw) {
		t.Errorf("the check says %q, and the trusted certificate is %x", check, cert)
	}
}

func TestNSSModuleJoinsTheUsersOwn(t *testing.T) {
	ca, _ := newCA(t)
	dir := t.TempDir()
	const own = "library=\nname=NSS Internal PKCS #11 Module\n"
	file := filepath.Join(dir, newNSSHome, nssModulesFile)
	must.Do(t, os.MkdirAll(filepath.Dir(file), 0o700))
	must.Do(t, os.WriteFile(file, []byte(own), 0o600))
	root := must.Get(rootfs.Open(dir))(t)
	defer root.Close()
	for _, database := range []string{"/first", "/second"} {
		if made := must.Get(AddNSSModule(root, "/", database))(t); len(made) > 0 {
			t.Errorf("%q would hide the user's database", made)
		}
	}
	modules := must.Get(os.ReadFile(file))(t)
	if bytes.Contains(modules, []byte("/first")) || !bytes.Contains(modules, []byte("sql:/second")) || IsOnlyNSSModule(file) {
		t.Errorf("the modules are %q", modules)
	}
	if got := must.Get(ca.Remove(modules))(t); string(got) != own {
		t.Errorf("got %q back", got)
	}
}
