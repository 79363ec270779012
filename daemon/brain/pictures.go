package brain

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/brain/picture"
	"glovebox/daemon/brain/provider"
	v1 "glovebox/proto/glovebox/v1"
)

// A conversation with more pictures than this is summarized, as one that fills the window is.
const (
	maxHeldPictures     = 20
	maxHeldPictureBytes = 16 << 20
)

const (
	noRoomNote  = "\n[There was no room for its pictures. Ask for them again.]"
	refusedNote = "\n[Its pictures are left out, since your provider refused them.]"
)

// hasRoomFor reports whether the conversation can hold more pictures.
func (t *transcript) hasRoomFor(more []*v1.Picture) bool {
	more = slices.Clone(more)
	for _, m := range t.messages {
		more = append(more, m.AllPictures()...)
	}
	return len(more) <= maxHeldPictures && picture.Bytes(more) <= maxHeldPictureBytes
}

func withoutPictures(result *v1.ToolResult, note string) *v1.ToolResult {
	if len(result.GetPictures()) == 0 {
		return result
	}
	return &v1.ToolResult{CallId: result.GetCallId(), Output: result.GetOutput() + note, IsError: result.GetIsError()}
}

// dropNewPictures leaves out those that no turn has followed.
func (t *transcript) dropNewPictures() {
	if n := len(t.messages); n > 0 && t.messages[n-1].Turn == nil {
		old, last := t.messages[n-1], provider.Message{Texts: t.messages[n-1].Texts}
		for _, result := range old.Results {
			last.Results = append(last.Results, withoutPictures(result, refusedNote))
		}
		t.messages[n-1] = last
	}
	for i, message := range t.asked[t.seen:] {
		if len(message.GetPictures()) > 0 {
			message = proto.CloneOf(message)
			message.Text, message.Pictures = message.GetText()+refusedNote, nil
			t.asked[t.seen+i] = message
		}
	}
}

// latestPictures are those of the last message that the model has seen with any. They outlast a summary.
func (t *transcript) latestPictures() []*v1.Picture {
	for _, message := range slices.Backward(t.asked[:t.seen]) {
		if len(message.GetPictures()) > 0 {
			return message.GetPictures()
		}
	}
	return nil
}
