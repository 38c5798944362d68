package archive

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/walproxy/walproxy/internal/config"
)

// trialKey is the name that TryWrite uses. Nothing reads it.
const trialKey = "walproxy-check"

// writeOptions has the headers of every write.
func writeOptions(settings *config.S3) (options minio.PutObjectOptions, err error) {
	options.ContentType = "application/octet-stream"
	options.DisableContentSha256 = true // the signature covers the MD5, so hashing the body again would add nothing
	if !settings.UnconditionalWrites {
		options.SetMatchETagExcept("*")
	}
	switch settings.Encryption {
	case config.EncryptionS3:
		options.ServerSideEncryption = encrypt.NewSSE()
	case config.EncryptionKMS:
		options.ServerSideEncryption, err = encrypt.NewSSEKMS(settings.KMSKeyID, nil)
	}
	return options, err
}

func (b *bucket) isConditional() bool { return b.writes.Header().Get("If-None-Match") != "" }

// create writes an object. If writes are conditional, it fails with errExists
// rather than replace one. open is called for each attempt.
func (b *bucket) create(ctx context.Context, key string, size int64, md5 string, open func() io.Reader) error {
	err := b.retry(ctx, key, func(a *attempt) error { return b.put(a, key, size, md5, open()) })
	if errors.Is(err, errExists) {
		return cmp.Or(b.awaitObject(ctx, key), err)
	}
	return b.blameHeaders(err)
}

// awaitObject is for the loser of a race. A store may refuse its write a moment before it shows the winner's.
func (b *bucket) awaitObject(ctx context.Context, key string) error {
	return b.retry(ctx, key, func(a *attempt) error {
		_, err := b.client.StatObject(a.ctx, b.name, path.Join(b.prefix, key), minio.StatObjectOptions{})
		if errors.Is(explain(err), ErrNotFound) {
			return errors.New("the store says that it exists, but does not show it")
		}
		return err
	})
}

func (b *bucket) put(a *attempt, key string, size int64, md5 string, body io.Reader) error {
	_, err := b.client.PutObject(a.ctx, b.name, path.Join(b.prefix, key), a.watch(body), size, md5, "", b.writes)
	return err
}

// blameHeaders names the keys that may mend a refused write. Stores seldom say which header they mean.
func (b *bucket) blameHeaders(err error) error {
	var answer refusal
	if !errors.As(err, &answer) || !answer.mayMeanAHeader() {
		return err
	}
	if b.isConditional() {
		err = fmt.Errorf("%w; if it refuses the header If-None-Match, set archive.s3.unconditional_writes", err)
	}
	if b.writes.ServerSideEncryption != nil {
		err = fmt.Errorf("%w; if it refuses the header X-Amz-Server-Side-Encryption, change archive.s3.encryption", err)
	}
	return err
}

func (r refusal) mayMeanAHeader() bool {
	return r.StatusCode == http.StatusNotImplemented ||
		slices.Contains([]string{"NotImplemented", "InvalidArgument", "InvalidRequest"}, r.Code) ||
		strings.Contains(strings.ToLower(r.Code+r.Message), "header")
}

// IsDenied reports whether the store refused a request for want of a right.
func IsDenied(err error) bool {
	var answer refusal
	return errors.As(err, &answer) && answer.StatusCode == http.StatusForbidden
}

// TryWrite sends a write like the archiver's, but with a wrong checksum. A store that objects
// to nothing else would take a real one. So it needs no right to delete, and leaves no
// version or locked object. left names an object that the store kept all the same.
func (s *Store) TryWrite(ctx context.Context) (left string, err error) {
	const content = "walproxy check wrote this, and it may be deleted.\n"
	b := s.bucket
	wrongSum := base64.StdEncoding.EncodeToString(make([]byte, md5.Size))
	stored := false
	err = b.retry(ctx, trialKey, func(a *attempt) error {
		err := b.put(a, trialKey, int64(len(content)), wrongSum, strings.NewReader(content))
		answer := minio.ToErrorResponse(err)
		stored = err == nil || answer.StatusCode == http.StatusPreconditionFailed
		if stored || answer.Code == "BadDigest" || answer.Code == "InvalidDigest" {
			return nil
		}
		return err
	})
	if stored && b.client.RemoveObject(ctx, b.name, path.Join(b.prefix, trialKey), minio.RemoveObjectOptions{}) != nil {
		left = b.url(trialKey)
	}
	return left, b.blameHeaders(err)
}
