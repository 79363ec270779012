package trust

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"glovebox/guest-agent/internal/rootfs"
	"glovebox/internal/atomicfile"
)

// NSS, and so Chromium, has no store for the whole system: it reads a database in the
// user's home directory. That database's list of modules can name a second one, which is
// where the CA goes, so no home directory holds it.
const (
	nssModulesFile = "pkcs11.txt"
	nssModuleStart = "library=libsoftokn3.so\nname=Glovebox\n"
	// nssHome is the user's database. Newer Chromiums use newNSSHome unless this one exists.
	nssHome    = ".pki/nssdb"
	newNSSHome = ".local/share/pki/nssdb"
)

// NSSLibraries are where distributions install NSS.
var NSSLibraries = []string{"/usr/lib/x86_64-linux-gnu/libnss3.so", "/usr/lib64/libnss3.so", "/usr/lib/libnss3.so"}

// AddNSSModule makes the user of a home directory read the database in dir too. It returns
// the directories that it made.
func AddNSSModule(root rootfs.Root, home, dir string) (made []string, err error) {
	info, err := root.Lstat(root.Resolve(home))
	if err != nil {
		return nil, err
	}
	own := filepath.Join(home, nssHome)
	if newer := filepath.Join(home, newNSSHome); !root.Has(own) && root.Has(newer) {
		own = newer
	}
	file := own + "/" + nssModulesFile
	made, err = root.MkdirAll(own)
	added := made
	if err == nil && !root.Has(file) {
		added, err = append(slices.Clone(made), file), root.Create(file)
	}
	if err != nil {
		return made, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	for _, path := range added {
		err = errors.Join(err, root.Lchown(path, int(owner.Uid), int(owner.Gid)))
	}
	// Without a key database, NSS does not ask that the trust be signed.
	module := nssModuleStart + "parameters=configdir='sql:" + dir + "' tokenDescription='Glovebox' flags=readOnly,noKeyDB,noModDB\nNSS=trustOrder=80\n\n"
	return made, errors.Join(err, root.Edit(file, func(modules []byte) ([]byte, error) {
		return append([]byte(module), removeNSSModule(modules)...), nil
	}))
}

func removeNSSModule(modules []byte) []byte {
	before, module, found := bytes.Cut(modules, []byte(nssModuleStart))
	if !found {
		return modules
	}
	_, after, _ := bytes.Cut(module, []byte("\n\n"))
	return slices.Concat(before, after)
}

// IsOnlyNSSModule reports whether path is a file or directory that AddNSSModule made, and
// that nothing has been added to. It does not touch a path with any other name.
func IsOnlyNSSModule(path string) bool {
	switch {
	case strings.HasSuffix(path, "/nssdb/"+nssModulesFile):
		if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<10 {
			return false
		}
		modules, _ := os.ReadFile(path)
		return len(modules) > 0 && len(removeNSSModule(modules)) == 0
	case strings.HasSuffix(path, "/"+nssHome), strings.HasSuffix(path, "/"+filepath.Dir(nssHome)):
		entries, _ := os.ReadDir(path)
		return len(entries) == 1 && IsOnlyNSSModule(path+"/"+entries[0].Name())
	}
	return false
}

// PKCS #11's numbers, and NSS's additions to them. An attribute is a column.
const (
	attrClass, attrToken, attrPrivate, attrLabel, attrValue = 0x0, 0x1, 0x2, 0x3, 0x11
	attrType, attrIssuer, attrSerial, attrSubject, attrID   = 0x80, 0x81, 0x82, 0x101, 0x102
	attrModifiable                                          = 0x170
	attrServerAuth, attrClientAuth, attrCode, attrEmail     = 0xce536358, 0xce536359, 0xce53635a, 0xce53635b
	attrStepUp, attrSHA1, attrMD5                           = 0xce536360, 0xce5363b4, 0xce5363b5

	classCertificate, classTrust = 0x1, 0xce534353
	typeX509                     = 0x0
	trustedIssuer, mustVerify    = 0xce534352, 0xce534353
)

// nssAttributes are the ranges that NSS may ask of a certificate or its trust. A query fails
// as a whole if one of its columns is missing.
var nssAttributes = [][2]uint32{
	{0x0, 0x4}, {0x10, 0x12}, {0x80, 0x90}, {0x100, 0x102}, {0x110, 0x111}, {0x129, 0x129}, {0x170, 0x172}, {0x62c, 0x635},
	{0xce534351, 0xce534378}, {0xce536351, 0xce536360}, {0xce5363b4, 0xce5363b5},
}

// WriteNSSDatabase makes dir a database that trusts the CA for servers.
func (ca CA) WriteNSSDatabase(dir string) error {
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	serial, err := asn1.Marshal(ca.cert.SerialNumber)
	if err != nil {
		return err
	}
	sha, md := sha1.Sum(ca.cert.Raw), md5.Sum(ca.cert.Raw)
	shared := map[uint32][]byte{
		attrToken: {1}, attrPrivate: {0}, attrModifiable: {1}, attrLabel: []byte(ca.alias()), attrIssuer: ca.cert.RawIssuer, attrSerial: serial,
	}
	objects := []map[uint32][]byte{
		{attrClass: number(classCertificate), attrType: number(typeX509), attrValue: ca.cert.Raw, attrSubject: ca.cert.RawSubject, attrID: sha[:]},
		{
			attrClass: number(classTrust), attrSHA1: sha[:], attrMD5: md[:], attrStepUp: {0}, attrServerAuth: number(trustedIssuer),
			attrClientAuth: number(mustVerify), attrCode: number(mustVerify), attrEmail: number(mustVerify),
		},
	}
	columns, rows := []string{"id"}, [][]any{{byte(1)}, {byte(2)}}
	for _, span := range nssAttributes {
		for attribute := span[0]; attribute <= span[1]; attribute++ {
			columns = append(columns, fmt.Sprintf("a%x", attribute))
			for i, object := range objects {
				var value any
				if own, ok := object[attribute]; ok {
					value = own
				} else if common, ok := shared[attribute]; ok {
					value = common
				}
				rows[i] = append(rows[i], value)
			}
		}
	}
	file, err := sqliteDatabase("nssPublic", columns, rows...)
	if err == nil {
		err = errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755))
	}
	if err != nil {
		return fmt.Errorf("write NSS's database: %w", err)
	}
	return atomicfile.Write(dir+"/cert9.db", file, 0o644)
}
