package follow

import (
	"bytes"
	"strings"

	v1 "glovebox/proto/glovebox/v1"
)

// liveLine is the latest line of a turn or a command that is under way.
type liveLine struct {
	kind v1.LiveKind
	end  []byte
}

var liveMarks = map[v1.LiveKind]string{v1.LiveKind_LIVE_KIND_TEXT: "* ", v1.LiveKind_LIVE_KIND_THINKING: "~ ", v1.LiveKind_LIVE_KIND_OUTPUT: "  | "}

// add returns the line's mark and its text.
func (l *liveLine) add(piece *v1.LiveOutput) (mark, line string) {
	if piece.First || piece.Kind != l.kind {
		*l = liveLine{kind: piece.Kind}
	}
	l.end = append(l.end, piece.Data...)
	l.end = l.end[max(len(l.end)-maxStepLine, 0):]
	last := bytes.TrimRight(l.end, "\r\n")
	return liveMarks[l.kind], strings.ToValidUTF8(string(last[bytes.LastIndexAny(last, "\r\n")+1:]), "")
}
