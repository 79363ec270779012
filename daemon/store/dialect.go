package store

import (
	"database/sql/driver"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Queries are written once, in SQLite's notation. None has a "?" or a ";" in a literal.

// either returns the first in SQLite, and the second in PostgreSQL.
func (s *Store) either(sqlite, postgres string) string {
	if s.pg != nil {
		return postgres
	}
	return sqlite
}

// pgStatement is one of a query's statements, for PostgreSQL.
type pgStatement struct {
	text string
	// args has, for each of its parameters, the index of the query's argument.
	args []int
}

var (
	parameter = regexp.MustCompile(`\?\d*`)
	indexHint = regexp.MustCompile(`INDEXED BY \w+|NOT INDEXED`)
	// translated holds the first maxTranslated texts, since a caller can vary some.
	translated struct {
		sync.RWMutex
		byText map[string][]pgStatement
	}
)

const maxTranslated = 4096

func translate(query string) []pgStatement {
	translated.RLock()
	statements := translated.byText[query]
	translated.RUnlock()
	if statements != nil {
		return statements
	}
	highest := 0
	for text := range strings.SplitSeq(indexHint.ReplaceAllString(query, ""), ";") {
		var s pgStatement
		s.text = parameter.ReplaceAllStringFunc(text, func(p string) string {
			number, err := strconv.Atoi(p[1:])
			if err != nil {
				number = highest + 1
			}
			if highest = max(highest, number); !slices.Contains(s.args, number-1) {
				s.args = append(s.args, number-1)
			}
			return fmt.Sprint("$", slices.Index(s.args, number-1)+1)
		})
		statements = append(statements, s)
	}
	translated.Lock()
	defer translated.Unlock()
	if translated.byText == nil {
		translated.byText = map[string][]pgStatement{}
	}
	if len(translated.byText) < maxTranslated {
		translated.byText[query] = statements
	}
	return statements
}

// bind chooses the statement's arguments, and gives them the values that SQLite would see.
func (s pgStatement) bind(all []any) ([]any, error) {
	args := make([]any, len(s.args))
	for i, from := range s.args {
		switch arg := all[from].(type) {
		case []int64, [][]byte, []string, []*uint32, []*string:
			args[i] = arg
		case []byte:
			args[i] = nonNil(arg)
		default:
			value, err := driver.DefaultParameterConverter.ConvertValue(arg)
			if err != nil {
				return nil, err
			}
			if text, ok := value.(string); ok {
				value = storable(text)
			}
			args[i] = value
		}
	}
	return args, nil
}

func nonNil(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

// storable replaces what PostgreSQL refuses in text.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
