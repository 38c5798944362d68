package testbed

import (
	"io"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
)

// The archive's tests prove little against a server that lets any of these pass.
func TestS3ChecksSignaturesConditionsAndRanges(t *testing.T) {
	t.Parallel()
	bed := New(t)
	s3 := bed.S3("s3")
	s3.Put("key", []byte("0123456789"))
	requireRefusal := func(client *minio.Client, options minio.PutObjectOptions, code string) {
		t.Helper()
		_, err := client.PutObject(t.Context(), Bucket, "key", strings.NewReader("x"), 1, options)
		if minio.ToErrorResponse(err).Code != code {
			t.Errorf("got %v, want %s", err, code)
		}
	}

	requireRefusal(s3.connect(bed, "wrong"), minio.PutObjectOptions{}, "SignatureDoesNotMatch")
	var ifAbsent minio.PutObjectOptions
	ifAbsent.SetMatchETagExcept("*")
	requireRefusal(s3.client, ifAbsent, "PreconditionFailed")

	var middle minio.GetObjectOptions
	bed.Must(middle.SetRange(2, 4))
	object, err := s3.client.GetObject(t.Context(), Bucket, "key", middle)
	bed.Must(err)
	defer object.Close()
	if got, err := io.ReadAll(object); err != nil || string(got) != "234" {
		t.Errorf("bytes 2 to 4 are %q: %v", got, err)
	}
}
