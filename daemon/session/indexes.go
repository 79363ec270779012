package session

import (
	"context"
	"io"
	"slices"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// indexEnv puts a policy's index variables over env, except for the settings that the
// session's own variables make. It also returns them alone, for the guest's containers.
func indexEnv(p *policy.Policy, env, own map[string]string) (merged, alone map[string]string) {
	if len(p.Indexes()) == 0 {
		return env, nil
	}
	merged, alone = overlay(env, nil), map[string]string{}
	isOwn := func(name string) bool { _, ok := own[name]; return ok }
	for _, v := range p.IndexVariables() {
		if alone[v.Name] = v.Value; isOwn(v.Name) || slices.ContainsFunc(v.Rivals, isOwn) {
			continue
		}
		for _, rival := range v.Rivals {
			delete(merged, rival)
		}
		merged[v.Name] = v.Value
	}
	return merged, alone
}

// cargoScript makes $1 the user's cargo settings, or with an empty one removes
// them. It touches only a file that it wrote.
const cargoScript = `mark="# Glovebox writes this file from the session's policy."
dir=${CARGO_HOME:-$HOME/.cargo}
file=$dir/config.toml
if [ -e "$dir/config" ] || { [ -e "$file" ] && ! { read -r first <"$file" && [ "$first" = "$mark" ]; }; }; then exit 0; fi
if [ -z "$1" ]; then exec rm -f "$file"; fi
mkdir -p "$dir" && printf '%s\n%s' "$mark" "$1" >"$file.new" && exec mv "$file.new" "$file"`

const cargoTimeout = 30 * time.Second

// configureCargo only logs a failure: a guest with no shell or no room must still run.
func (s *Session) configureCargo(ctx context.Context, client *guest.Client, config string) {
	ctx, cancel := context.WithTimeout(ctx, cargoTimeout)
	defer cancel()
	spec := &v1.ProcessSpec{Argv: []string{"/bin/sh", "-c", cargoScript, "sh", config}, Cwd: "/"}
	if exit, err := guest.RunUnlisted(ctx, client.Processes, spec, io.Discard); err != nil || exit.Code != 0 {
		s.engine.cfg.Logger.Warn("cargo's settings were not written in the guest", "session", s.id, "status", exit.GetCode(), "error", err)
	}
}

// ApplyIndexes gives a running guest the indexes of a policy that has replaced old. It
// wakes no session: a guest that is not running gets them when it next is.
func (s *Session) ApplyIndexes(ctx context.Context, old *policy.Policy) error {
	now, _ := s.network.sessionPolicy()
	if st := s.record().State; slices.Equal(old.Indexes(), now.Indexes()) || st != running && !st.isUnattached() {
		return nil
	}
	lease, err := s.Guest(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	ctx, stop := lease.whileRunning(ctx)
	defer stop()
	if err := s.prepare(ctx, lease.vm); err != nil && ctx.Err() == nil {
		return fault.GuestFailed.New("the policy was changed, but the guest did not take its indexes: %s", s.engine.describe(s.id, err))
	}
	if old.CargoConfig() != "" && now.CargoConfig() == "" {
		s.configureCargo(ctx, lease.Client, "")
	}
	return nil
}
