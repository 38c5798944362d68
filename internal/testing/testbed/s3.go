package testbed

import (
	"bytes"
	"context"
	"io"
	"path/filepath"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket exists on every S3, and User and Password are its keys.
const Bucket = "archive"

// An S3 is a Versity S3 gateway that keeps its objects in files, and speaks only on loopback.
type S3 struct {
	*Process
	Port

	client *minio.Client
}

// S3 starts an object store.
func (b *Bed) S3(name string, opts ...Option) *S3 {
	b.Helper()
	s := &S3{Port: b.ReservePort()}
	s.client = s.connect(b, Password)
	o := gather(nil, opts)
	s.Process = b.newProcess(name, o, filepath.Join(b.Tool("versitygw"), "versitygw"),
		"--port", s.Addr(), "--access", User, "--secret", Password, "--keep-alive", "--quiet",
		// Metadata goes in files, because tmpfs has no extended attributes before Linux 6.6.
		"posix", "--sidecar", b.Mkdir(name+"-metadata"), b.Mkdir(name+"-objects"))
	s.ready = func() error {
		// It is there already after a restart. The write shows whether it is.
		_ = s.client.MakeBucket(context.Background(), Bucket, minio.MakeBucketOptions{})
		return s.put("ready", []byte("ready"))
	}
	s.startUnless(o.stopped)
	return s
}

func (s *S3) connect(b *Bed, secretKey string) *minio.Client {
	b.Helper()
	keys := credentials.NewStaticV4(User, secretKey, "")
	client, err := minio.New(s.Addr(), &minio.Options{Creds: keys, Region: "us-east-1", MaxRetries: 1})
	b.Must(err)
	return client
}

// ArchiveTo makes a proxy archive to a prefix in Bucket.
func ArchiveTo(store Endpoint, prefix string) Option {
	return SetAll(Settings{
		"archive.s3.endpoint":   "http://" + store.Addr(),
		"archive.s3.bucket":     Bucket,
		"archive.s3.prefix":     prefix,
		"archive.s3.access_key": User,
		"archive.s3.secret_key": Password,
	})
}

func (s *S3) put(key string, content []byte) error {
	body := bytes.NewReader(content)
	_, err := s.client.PutObject(context.Background(), Bucket, key, body, body.Size(), minio.PutObjectOptions{})
	return err
}

// Put writes or replaces an object.
func (s *S3) Put(key string, content []byte) {
	s.bed.Helper()
	s.bed.Must(s.put(key, content))
}

// Get reads an object.
func (s *S3) Get(key string) []byte {
	s.bed.Helper()
	object, err := s.client.GetObject(context.Background(), Bucket, key, minio.GetObjectOptions{})
	s.bed.Must(err)
	defer object.Close()
	content, err := io.ReadAll(object)
	s.bed.Must(err)
	return content
}

// Delete removes an object.
func (s *S3) Delete(key string) {
	s.bed.Helper()
	s.bed.Must(s.client.RemoveObject(context.Background(), Bucket, key, minio.RemoveObjectOptions{}))
}

// Keys lists the objects below a prefix, in order.
func (s *S3) Keys(prefix string) (keys []string) {
	s.bed.Helper()
	below := minio.ListObjectsOptions{Prefix: prefix, Recursive: true}
	for info := range s.client.ListObjectsIter(context.Background(), Bucket, below) {
		s.bed.Must(info.Err)
		keys = append(keys, info.Key)
	}
	return keys
}
