//go:build release

package test

import "testing"

func TestReleaseDecodesWhatASharedEncoderSends(t *testing.T) {
	bed := parallelBed(t)
	followBehindACompressedCrowd(bed, bed.ReleasedWalproxy())
}
