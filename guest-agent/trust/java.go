package trust

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"

	"glovebox/guest-agent/internal/rootfs"
)

var (
	// systemKeystores are kept by distributions, whose Java links to them.
	systemKeystores = []string{
		"/etc/ssl/certs/java/cacerts", "/etc/ssl/certs/adoptium/cacerts",
		"/etc/pki/ca-trust/extracted/java/cacerts", "/var/lib/ca-certificates/java-cacerts",
	}
	javaHomes = []string{
		"/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*", "/usr/local/*", "/usr/share/*/jdk",
		"/opt/*", "/opt/*/*", "/opt/*/lib/jvm", "/opt/*/envs/*/lib/jvm",
		"/usr/local/sdkman/candidates/java/*", "/root/.sdkman/candidates/java/*", "/home/*/.sdkman/candidates/java/*",
	}

	errKeystore = errors.New("it is not a JKS keystore with Java's default password, or a PKCS #12 one with none")
)

// Keystores returns the real paths of Java's trust stores in the usual places.
func Keystores(root rootfs.Root) (found []string) {
	for _, path := range systemKeystores {
		found = append(found, root.Glob("", path)...)
	}
	for _, pattern := range javaHomes {
		for _, home := range root.Glob("", pattern) {
			found = append(found, KeystoresOf(root, home)...)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// KeystoresOf returns the real paths of one Java's trust stores.
func KeystoresOf(root rootfs.Root, javaHome string) (found []string) {
	for _, dir := range []string{javaHome + "/lib/security", javaHome + "/jre/lib/security"} {
		if filepath.IsAbs(javaHome) && root.Has(dir) {
			found = slices.Concat(found, root.Glob(dir, "/cacerts"), root.Glob(dir, "/jssecacerts"))
		}
	}
	return found
}

// AddToKeystore returns a Java keystore that has the CA.
func (ca CA) AddToKeystore(store []byte) ([]byte, error) {
	switch {
	case bytes.Contains(store, ca.cert.Raw):
		return store, nil
	case bytes.HasPrefix(store, jksHeader):
		return editJKS(store, func(entries [][]byte) [][]byte { return append(entries, ca.jksEntry()) })
	}
	return ca.addToPKCS12(store)
}

func (ca CA) removeFromKeystore(store []byte) (edited []byte, err error) {
	holdsCA := func(entry []byte) bool { return bytes.Contains(entry, ca.cert.Raw) }
	if bytes.HasPrefix(store, jksHeader) {
		edited, err = editJKS(store, func(entries [][]byte) [][]byte { return slices.DeleteFunc(entries, holdsCA) })
	} else {
		edited, err = removeFromPKCS12(store, holdsCA)
	}
	if err != nil {
		return store, err
	}
	return edited, nil
}

// alias differs between installations, so it never replaces another's entry.
func (ca CA) alias() string { return "glovebox-" + ca.cert.SerialNumber.Text(16) }

// utf16 encodes ASCII text as Java does.
func utf16(text string) (encoded []byte) {
	for _, c := range []byte(text) {
		encoded = append(encoded, 0, c)
	}
	return encoded
}
