package testbed

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket exists on every S3, and User and Password are its keys.
const Bucket = "archive"

// An S3 is a SeaweedFS server that speaks only on loopback.
type S3 struct {
	*Process
	Port

	client *minio.Client
}

// S3 starts an object store.
func (b *Bed) S3(name string, opts ...Option) *S3 {
	b.Helper()
	s, dir := &S3{Port: b.ReservePort()}, b.Mkdir(name)
	keys := b.WriteFile(name+".json", fmt.Sprintf(
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, User, Password))
	argv := []string{
		filepath.Join(b.Tool("seaweedfs"), "weed"), "-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket=" + filepath.Join(dir, "filer.sock"),
		"-s3", "-s3.config=" + keys, "-s3.iam=false", "-s3.port.iceberg=0", "-s3.localSocket=" + filepath.Join(dir, "s3.sock"),
		fmt.Sprint("-s3.port=", s.Port),
	}
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		if service != "s3" {
			argv = append(argv, fmt.Sprintf("-%s.port=%d", service, b.ReservePort()))
		}
		port := b.ReservePort()
		argv = append(argv, fmt.Sprintf("-%s.port.grpc=%d", service, port))
		// No flag moves this socket.
		b.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", service, port)) })
	}
	var err error
	s.client, err = minio.New(s.Addr(), &minio.Options{Creds: credentials.NewStaticV4(User, Password, ""), Region: "us-east-1", MaxRetries: 1})
	b.Must(err)
	o := gather(nil, opts)
	s.Process = b.newProcess(name, o, argv...)
	s.ready = func() error {
		_ = s.client.MakeBucket(context.Background(), Bucket, minio.MakeBucketOptions{}) // the write shows whether it is there
		return s.put("ready", []byte("ready"))
	}
	s.startUnless(o.stopped)
	return s
}

// ArchiveTo makes a proxy archive to a prefix in Bucket.
func ArchiveTo(store Endpoint, prefix string) Option {
	return SetAll(Settings{
		"archive.s3.endpoint": "http://" + store.Addr(), "archive.s3.bucket": Bucket, "archive.s3.prefix": prefix,
		"archive.s3.access_key": User, "archive.s3.secret_key": Password,
		"archive.s3.timeout": Patience.String(), // a new SeaweedFS takes 13 s over its first conditional write
	})
}

func (s *S3) put(key string, content []byte) error {
	_, err := s.client.PutObject(context.Background(), Bucket, key, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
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
	for info := range s.client.ListObjectsIter(context.Background(), Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		s.bed.Must(info.Err)
		keys = append(keys, info.Key)
	}
	return keys
}
