package guest

import (
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxProcesses = 4096
	maxPage      = 5000
	maxID        = 256
	maxSignal    = 64
)

// checkReply refuses values that no honest agent sends.
func checkReply(request, reply any) error {
	switch reply := reply.(type) {
	case *v1.StartProcessResponse:
		start, _ := request.(*v1.StartProcessRequest)
		return checkProcess(start.GetProcessId(), reply.GetProcess())
	case *v1.ListProcessesResponse:
		if len(reply.GetProcesses()) > maxProcesses {
			return violation("too many processes")
		}
		for _, p := range reply.GetProcesses() {
			if err := checkProcess("", p); err != nil {
				return err
			}
		}
	case *v1.ListFilesResponse:
		list, _ := request.(*v1.ListFilesRequest)
		if n := len(reply.GetFiles()); n > maxPage || (list.GetPageSize() > 0 && n > int(list.GetPageSize())) {
			return violation("more files than were asked for")
		}
		if next := reply.GetNextPageToken(); next != "" && (len(reply.GetFiles()) == 0 || next == list.GetPageToken()) {
			return violation("a page that makes no progress")
		}
		for _, f := range reply.GetFiles() {
			if err := checkFile(f); err != nil {
				return err
			}
		}
	case *v1.ImportArchiveResponse:
		if reply.GetEndTime() != nil && !reply.GetEndTime().IsValid() {
			return violation("an impossible time")
		}
	case interface{ GetInfo() *v1.FileInfo }:
		if _, later := reply.(*v1.ReadFileResponse); !later {
			return checkFile(reply.GetInfo())
		}
	}
	return nil
}

func checkProcess(wantID string, p *v1.Process) error {
	if id := p.GetId(); id == "" || len(id) > maxID || (wantID != "" && id != wantID) {
		return violation("the wrong process")
	}
	if p.GetStartTime() != nil && !p.GetStartTime().IsValid() {
		return violation("an impossible time")
	}
	if timeout := p.GetSpec().GetTimeout(); timeout != nil && !timeout.IsValid() {
		return violation("an impossible timeout")
	}
	return checkExit(p.GetExit())
}

func checkExit(e *v1.ProcessExit) error {
	if e.GetCode() < 0 || e.GetCode() > 255 || e.GetSignal() < 0 || e.GetSignal() > maxSignal {
		return violation("an impossible exit status")
	}
	return nil
}

func checkFile(f *v1.FileInfo) error {
	if f == nil {
		return violation("no description of the file")
	}
	if f.GetMode() > 0o7777 {
		return violation("an impossible file mode")
	}
	// Real files can have times that a Timestamp cannot show.
	if !f.GetModifyTime().IsValid() {
		f.ModifyTime = nil
	}
	return nil
}
