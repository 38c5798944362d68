package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/walproxy/walproxy/internal/config"
)

var (
	// ErrNotFound means that the store answered, and has no such file.
	ErrNotFound = errors.New("not in the archive")

	errExists = errors.New("the object exists already")
)

// bucket makes S3 requests for the keys below a prefix. It knows nothing of WAL.
type bucket struct {
	client       *minio.Core
	name, prefix string
	writes       minio.PutObjectOptions
	timeout      time.Duration
	firstPause   time.Duration
}

// newBucket contacts nobody.
func newBucket(settings *config.S3) (*bucket, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	transport.MaxIdleConnsPerHost = maxFetches + settings.Uploads
	transport.ResponseHeaderTimeout = 0 // each attempt has its own timeout
	client, err := newClient(settings, transport)
	if err != nil {
		return nil, err
	}
	writes, err := writeOptions(settings)
	if err != nil {
		return nil, err
	}
	return &bucket{client, settings.Bucket, settings.Prefix, writes, settings.Timeout, firstPause}, nil
}

func newClient(settings *config.S3, transport http.RoundTripper) (*minio.Core, error) {
	endpoint, err := url.Parse(settings.Endpoint)
	if err != nil {
		return nil, err
	}
	keys, err := findCredentials(settings)
	if err != nil {
		return nil, err
	}
	region := cmp.Or(settings.Region, s3utils.GetRegionFromURL(*endpoint),
		os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1")
	if host := amazonHost(*endpoint, settings.Bucket, region); host != "" {
		transport = fixedHost{transport, host, region, keys}
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      keys,
		Secure:     endpoint.Scheme == "https",
		Transport:  transport,
		Region:     region,
		MaxRetries: 1, // its retries do not cover a body that is cut or stalls; ours do
	})
	if err != nil {
		return nil, err
	}
	client.SetS3EnableDualstack(strings.Contains(endpoint.Host, "dualstack."))
	return client, nil
}

// url names a key as an operator should see it.
func (b *bucket) url(key string) string { return "s3://" + path.Join(b.name, b.prefix, key) }

// get opens a range of an object, in the form of HTTP's Range header, and returns the whole object's size.
func (b *bucket) get(a *attempt, key, span string) (body io.Reader, objectSize int64, err error) {
	var options minio.GetObjectOptions
	options.Set("Range", "bytes="+span)
	response, info, header, err := b.client.GetObject(a.ctx, b.name, path.Join(b.prefix, key), options)
	if err != nil {
		return nil, 0, err
	}
	a.body = response
	_, total, partial := strings.Cut(header.Get("Content-Range"), "/")
	if !partial { // the range was the whole object, or was ignored
		return a.watch(response), info.Size, nil
	}
	objectSize, err = strconv.ParseInt(total, 10, 64)
	return a.watch(response), objectSize, err
}

// tail returns an object's last bytes, or all of a smaller one, and its size.
func (b *bucket) tail(ctx context.Context, key string, limit int64) (tail []byte, objectSize int64, err error) {
	err = b.retry(ctx, key, func(a *attempt) (err error) {
		var body io.Reader
		body, objectSize, err = b.get(a, key, fmt.Sprint("-", limit))
		if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable { // it is empty
			return nil
		}
		if err != nil {
			return err
		}
		tail, err = io.ReadAll(io.LimitReader(body, limit+1))
		if err == nil && int64(len(tail)) != min(limit, objectSize) {
			return errors.New("the store sent another range than was asked for")
		}
		return err
	})
	return tail, objectSize, err
}

// list calls visit with the name of each object in a directory, in order.
func (b *bucket) list(ctx context.Context, dir string, visit func(name string)) error {
	options := minio.ListObjectsOptions{Prefix: path.Join(b.prefix, dir) + "/", Recursive: true}
	return b.retry(ctx, dir, func(a *attempt) error {
		for info := range b.client.ListObjectsIter(a.ctx, b.name, options) {
			if info.Err != nil {
				return info.Err
			}
			if info.Key <= options.StartAfter {
				return errors.New("the store's listing is out of order")
			}
			options.StartAfter = info.Key
			a.advance()
			visit(strings.TrimPrefix(info.Key, options.Prefix))
		}
		return a.ctx.Err() // a cancelled listing just ends
	})
}
