package archive

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/minio/minio-go/v7/pkg/signer"
)

// amazonHost returns the host for a bucket's requests, or nothing if the library's choice stands.
// The library replaces an AWS endpoint by one from its own table, which
// drops dual-stack and sends a region that it does not list to us-east-1.
func amazonHost(endpoint url.URL, bucket, region string) string {
	if !s3utils.IsAmazonEndpoint(endpoint) || s3utils.IsS3ExpressBucket(bucket) {
		return ""
	}
	host := strings.TrimSuffix(endpoint.Host, ":443")
	switch named := s3utils.GetRegionFromURL(endpoint); {
	case named == "" && !strings.HasPrefix(region, "cn-"): // the global endpoint stands for the region's
		host = "s3." + region + ".amazonaws.com"
	case named != region: // archive.s3.region overrules the name
		return ""
	}
	if s3utils.IsVirtualHostSupported(endpoint, bucket) {
		return bucket + "." + host
	}
	return host
}

// fixedHost sends every request to one host.
type fixedHost struct {
	next         http.RoundTripper
	host, region string
	keys         *credentials.Credentials
}

func (f fixedHost) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == f.host {
		return f.next.RoundTrip(request)
	}
	keys, err := f.keys.GetWithContext(&credentials.CredContext{Context: request.Context()})
	if err != nil {
		return nil, err
	}
	moved := request.Clone(request.Context())
	moved.URL.Host = f.host
	moved.Host = f.host
	// The signature covers the host.
	return f.next.RoundTrip(signer.SignV4(*moved, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken, f.region))
}
