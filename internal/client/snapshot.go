package client

import (
	"context"

	v1 "glovebox/proto/glovebox/v1"
)

// ListSnapshots returns every page.
func (c *Client) ListSnapshots(ctx context.Context, request *v1.ListSnapshotsRequest) (all []*v1.Snapshot, _ error) {
	for more := true; more; more = request.PageToken != "" {
		page, err := c.Snapshots.ListSnapshots(ctx, request)
		if err != nil {
			return nil, err
		}
		all, request.PageToken = append(all, page.Snapshots...), page.NextPageToken
	}
	return all, nil
}
