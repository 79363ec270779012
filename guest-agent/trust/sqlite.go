package trust

import (
	"encoding/binary"
	"errors"
	"strings"
)

const (
	sqlitePageSize   = 16 << 10
	sqliteHeaderSize = 100
	sqliteTableLeaf  = 13
)

// sqliteDatabase returns an SQLite file with one table, whose rows must fit in one page.
// A value is nil, a byte for a small integer, a string or a []byte. SQLite itself would
// add megabytes to every guest's memory.
func sqliteDatabase(table string, columns []string, rows ...[]any) ([]byte, error) {
	file := make([]byte, 2*sqlitePageSize)
	copy(file, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(file[16:], sqlitePageSize)
	// The versions for writing and reading, the reserved space, and three fixed fractions.
	copy(file[18:], []byte{1, 1, 0, 64, 32, 32})
	// The change counter, the pages, the schema's cookie and format, UTF-8, and the counter that the pages go with.
	for offset, value := range map[int]uint32{24: 1, 28: 2, 40: 1, 44: 4, 56: 1, 92: 1} {
		binary.BigEndian.PutUint32(file[offset:], value)
	}
	const rootPage = byte(2)
	schema := []any{"table", table, table, rootPage, "CREATE TABLE " + table + " (" + strings.Join(columns, ", ") + ")"}
	return file, errors.Join(fillLeaf(file[:sqlitePageSize], sqliteHeaderSize, schema), fillLeaf(file[sqlitePageSize:], 0, rows...))
}

// fillLeaf writes a page whose header is at start. Cells grow down from its end.
func fillLeaf(page []byte, start int, rows ...[]any) error {
	// A longer record would continue on another page.
	const maxRecord = sqlitePageSize - 35
	header, free := page[start:], len(page)
	for i, row := range rows {
		record := sqliteRecord(row)
		cell := append(appendBase128(appendBase128(nil, uint64(len(record))), uint64(i+1)), record...)
		if free -= len(cell); free < start+8+2*len(rows) || len(record) > maxRecord {
			return errors.New("the rows do not fit in one page")
		}
		copy(page[free:], cell)
		binary.BigEndian.PutUint16(header[8+2*i:], uint16(free))
	}
	header[0] = sqliteTableLeaf
	binary.BigEndian.PutUint16(header[3:], uint16(len(rows)))
	binary.BigEndian.PutUint16(header[5:], uint16(free))
	return nil
}

func sqliteRecord(row []any) []byte {
	var types, body []byte
	for _, value := range row {
		kind := 0
		switch value := value.(type) {
		case byte:
			kind, body = 1, append(body, value)
		case []byte:
			kind, body = 12+2*len(value), append(body, value...)
		case string:
			kind, body = 13+2*len(value), append(body, value...)
		}
		types = appendBase128(types, uint64(kind))
	}
	// The header's size counts itself.
	size := uint64(len(types) + 1)
	if size > 0x7f {
		size++
	}
	return append(append(appendBase128(nil, size), types...), body...)
}
