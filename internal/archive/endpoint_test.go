package archive

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// recorder keeps a request, and dials nothing.
type recorder struct{ request *http.Request }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.request = request
	return nil, errors.New("not sent")
}

func TestAnEndpointIsUsedAsGiven(t *testing.T) {
	clearAWSVariables(t)
	for _, c := range []struct{ host, bucket, region, wantURL, wantRegion string }{
		{"s3.eu-west-1.amazonaws.com", "wal", "", "wal.s3.eu-west-1.amazonaws.com", "eu-west-1"},
		{"s3.dualstack.eu-west-1.amazonaws.com", "wal", "", "wal.s3.dualstack.eu-west-1.amazonaws.com", "eu-west-1"},
		{"s3.xx-new-9.amazonaws.com:443", "wal", "", "wal.s3.xx-new-9.amazonaws.com", "xx-new-9"},
		{"s3.dualstack.xx-new-9.amazonaws.com", "a.b", "", "s3.dualstack.xx-new-9.amazonaws.com/a.b", "xx-new-9"},
		{"s3.cn-new-9.amazonaws.com.cn", "wal", "", "wal.s3.cn-new-9.amazonaws.com.cn", "cn-new-9"},
		{"s3-fips.us-east-2.amazonaws.com", "wal", "", "wal.s3-fips.us-east-2.amazonaws.com", "us-east-2"},
		{"s3.amazonaws.com", "wal", "xx-new-9", "wal.s3.xx-new-9.amazonaws.com", "xx-new-9"},
		{"s3.us-east-1.amazonaws.com", "wal", "eu-west-1", "wal.s3.eu-west-1.amazonaws.com", "eu-west-1"},
		{"store.example:9000", "wal", "auto", "store.example:9000/wal", "auto"},
	} {
		var sent recorder
		client, err := newClient(&config.S3{
			Endpoint: "https://" + c.host, Bucket: c.bucket, Region: c.region, AccessKey: "a", SecretKey: "b",
		}, &sent)
		must(t, err)
		_, _, _, err = client.GetObject(t.Context(), c.bucket, "key", minio.GetObjectOptions{})
		wantError(t, err, "not sent")
		got, signature := sent.request.URL.String(), sent.request.Header.Get("Authorization")
		if got != "https://"+c.wantURL+"/key" || !strings.Contains(signature, "/"+c.wantRegion+"/s3/") {
			t.Errorf("%+v: asked %s as %s", c, got, signature)
		}
	}
}

// testFixedHost has a real server verify the signatures of requests that were meant for its gateway.
func testFixedHost(t *testing.T, s3 *testbed.S3) {
	r := newRig(t, s3, testLayout)
	r.gateway.SetFault(testbed.S3Error(http.StatusForbidden, "WrongHost"))
	keys := credentials.NewStaticV4(testbed.User, testbed.Password, "")
	var err error
	r.bucket.client, err = minio.NewCore(r.gateway.Addr(), &minio.Options{
		Creds: keys, Region: "us-east-1", Transport: fixedHost{new(http.Transport), s3.Addr(), "us-east-1", keys},
	})
	must(t, err)
	content := sparse(1, testLayout.SegmentSize)
	must(t, r.put(t.Context(), testLayout, fileOf(firstSegment, content)))
	r.wantRestored(firstSegment, content)
	must(t, r.bucket.list(t.Context(), segmentDir, func(string) {}))
}
