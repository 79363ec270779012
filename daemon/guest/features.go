package guest

import (
	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// features is all that agents have gained since protocol version 1.
var features = []struct {
	feature v1.AgentFeature
	since   uint32
	// field, when set, names a request's field that an older agent would ignore.
	field string
	isSet func(request any) bool
}{
	{v1.AgentFeature_AGENT_FEATURE_EXACT_EXPORT, 2, "exact", func(request any) bool {
		export, _ := request.(*v1.ExportArchiveRequest)
		return export.GetExact()
	}},
	{feature: v1.AgentFeature_AGENT_FEATURE_STAT_WRITABLE, since: 2},
	{feature: v1.AgentFeature_AGENT_FEATURE_QUICK_DIFF, since: 2},
}

// Features lists what the agent can do, as of its last Prepare.
func (c *Client) Features() (has []v1.AgentFeature) {
	for _, f := range features {
		if c.version.Load() >= f.since {
			has = append(has, f.feature)
		}
	}
	return has
}

// checkRequest refuses what an agent whose version is known would ignore.
func (c *Client) checkRequest(request any) error {
	version := c.version.Load()
	for _, f := range features {
		if version != 0 && version < f.since && f.isSet != nil && f.isSet(request) {
			return fault.AgentTooOld.New("the session's guest agent is too old for %q: leave that out, or pause the session and resume it with --cold, which loses its processes", f.field)
		}
	}
	return nil
}
