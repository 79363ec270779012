package guest

import (
	"maps"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"glovebox/daemon/fault"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// An old agent ignores a field that it does not know. Whoever adds one must
// either list it in features, or make sure that ignoring it is harmless.
func TestEveryFieldOfARequestHasBeenWeighedAgainstOldAgents(t *testing.T) {
	weighed := map[protoreflect.Name]int{
		"StartProcessRequest": 3, "AttachProcessRequest": 4, "ProcessSpec": 9, "TerminalSize": 2, "WriteStdinRequest": 5,
		"SignalProcessRequest": 4, "ResizeTerminalRequest": 3, "ListProcessesRequest": 1,
		"ReadFileRequest": 5, "WriteFileRequest": 6, "StatFileRequest": 4, "ListFilesRequest": 6, "RemoveFileRequest": 4,
		"MakeDirectoryRequest": 3, "RenameFileRequest": 4, "WatchFilesRequest": 4,
		"ImportArchiveRequest": 6, "DiffOptions": 4, "IgnoreFile": 2, "ExportArchiveRequest": 4,
		"PrepareRequest": 8, "DialRequest": 2, "ScanDirectoryRequest": 4,
	}
	got := map[protoreflect.Name]int{}
	var count func(protoreflect.MessageDescriptor)
	count = func(m protoreflect.MessageDescriptor) {
		if m.IsMapEntry() || m.ParentFile().Package() == "google.protobuf" {
			return
		}
		got[m.Name()] = m.Fields().Len()
		for i := range m.Fields().Len() {
			if inner := m.Fields().Get(i).Message(); inner != nil {
				count(inner)
			}
		}
	}
	for _, file := range []protoreflect.FileDescriptor{v1.File_glovebox_v1_process_proto, v1.File_glovebox_v1_file_proto, guestv1.File_glovebox_guest_v1_guest_proto} {
		methods := file.Services().Get(0).Methods()
		for i := range methods.Len() {
			count(methods.Get(i).Input())
		}
	}
	if maps.DeleteFunc(got, func(name protoreflect.Name, n int) bool { return weighed[name] == n }); len(got) > 0 {
		t.Errorf("these messages have another count of fields: %v", got)
	}
}

func TestAGuestGivesNoReasonButAnUnknownUser(t *testing.T) {
	for said, want := range map[*fault.Reason]*fault.Reason{
		fault.UnknownUser: fault.UnknownUser, fault.Invalid: nil, fault.SessionEnded: nil, fault.DiskFull: nil, fault.VMLost: fault.GuestFailed,
	} {
		_, err := fakeAgent(t, pong, fails(said.New("no"))).Files.StatFile(t.Context(), &v1.StatFileRequest{})
		if fault.Of(err) != want {
			t.Errorf("the guest's %v arrived as %v, want %v", said, fault.Of(err), want)
		}
	}
}
