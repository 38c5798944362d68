package archive

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/walproxy/walproxy/internal/config"
)

// findCredentials has no chain of fallbacks: a metadata service is asked only if the settings say so.
func findCredentials(settings *config.S3) (*credentials.Credentials, error) {
	id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
	switch {
	case settings.AccessKey != "":
		return credentials.NewStaticV4(string(settings.AccessKey), string(settings.SecretKey), ""), nil
	case settings.InstanceRole:
		return roleCredentials(settings)
	case id != "" && secret != "":
		return credentials.NewStaticV4(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	}
	return nil, errors.New("no credentials: set access_key and secret_key, " +
		"or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or instance_role: true")
}

// roleSource is the service that hands out a role's keys.
type roleSource struct {
	name string
	// endpoint is empty for the source's usual address.
	endpoint string
	// local is set for a service of this host, which no HTTP proxy can stand in for.
	local bool
}

// findRoleSource chooses as the library does. That takes one endpoint for whichever
// source it picks, and would send one source's token to another's address.
func findRoleSource(getenv func(string) string) roleSource {
	switch {
	case getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		return roleSource{"STS", getenv("AWS_ENDPOINT_URL_STS"), false}
	case getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "", getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		return roleSource{"the container's credentials service", "", true}
	}
	endpoint := strings.TrimRight(getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	return roleSource{"the EC2 metadata service", endpoint, true}
}

func roleCredentials(settings *config.S3) (*credentials.Credentials, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	source := findRoleSource(os.Getenv)
	if source.local {
		transport.Proxy = nil
	}
	client := &http.Client{
		Transport:     transport,
		Timeout:       settings.Timeout, // every request waits for this one, which none of them can cancel
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return credentials.New(role{&credentials.IAM{Client: client, Endpoint: source.endpoint}, source.name}), nil
}

// role names its source in an error, which would otherwise pass for the store's.
type role struct {
	*credentials.IAM
	source string
}

func (r role) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	keys, err := r.IAM.RetrieveWithCredContext(cc)
	if err != nil {
		return keys, fmt.Errorf("no credentials from %s: %w", r.source, err)
	}
	return keys, nil
}
