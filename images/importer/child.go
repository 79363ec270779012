package importer

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	"glovebox/images/oci"
	"glovebox/jailer/worker"
)

func init() {
	if !worker.Is(processName) {
		return
	}
	reports := json.NewEncoder(os.Stdout)
	image, err := convert(func(p oci.Progress) { _ = reports.Encode(report{Progress: &p}) })
	last := report{Image: &image}
	if err != nil {
		last = report{Error: err.Error(), Kind: slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	}
	_ = reports.Encode(last) // nobody is left to tell
	os.Exit(0)
}

func convert(progress func(oci.Progress)) (oci.Image, error) {
	var job oci.Job
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return oci.Image{}, err
	}
	if job.Remote != nil {
		_, _ = x509.SystemCertPool() // it is read once, and its error comes again at a handshake
	}
	input := worker.Enter()[0]
	info, err := input.Stat()
	if err != nil {
		return oci.Image{}, err
	}
	return oci.Convert(context.Background(), oci.Options{
		Job: job, Work: scratchDir, Input: io.NewSectionReader(input, 0, info.Size()), Dial: dialThroughParent, Progress: progress,
	})
}
