package step

import (
	"errors"

	"golang.org/x/sync/errgroup"
)

// parallelism bounds work done on many sessions or VMs at once.
const parallelism = 8

// Each calls fn on every item, a few at a time, and joins the errors.
func Each[T any](items []T, fn func(T) error) error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = fn(item)
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(errs...))
}
