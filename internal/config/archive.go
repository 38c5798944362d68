package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/configfile"
)

// Archive says where complete WAL goes: to a command, to S3, or nowhere.
type Archive struct {
	// Command is a secret because such commands often carry one.
	Command        Secret        `yaml:"command"`
	CommandTimeout time.Duration `yaml:"command_timeout" default:"10min"`
	S3             *S3           `yaml:"s3"`
	// RestoreCommand reads a backup tool's archive, whoever writes that.
	RestoreCommand Secret `yaml:"restore_command"`
	// StartLSN is in the first segment to archive. Zero means the oldest that the archive lacks.
	StartLSN pglogrepl.LSN `yaml:"start_lsn"`
}

// Enabled reports whether the proxy archives.
func (a *Archive) Enabled() bool { return a.Command != "" || a.S3 != nil }

// Validate allows one destination.
func (a *Archive) Validate(s configfile.Section) error {
	switch {
	case a.Command != "" && a.S3 != nil:
		return s.At("command").Errorf("give either archive.command or archive.s3, not both")
	case a.Command != "" && strings.TrimSpace(string(a.Command)) == "":
		return s.At("command").Errorf("is blank, and would report every file as archived")
	case a.RestoreCommand != "" && !strings.Contains(string(a.RestoreCommand), "%p"):
		return s.At("restore_command").Errorf("must write the file to %%p")
	case a.StartLSN != 0 && !a.Enabled():
		return s.At("start_lsn").Errorf("needs archive.command or archive.s3")
	}
	return nil
}

// S3 is a prefix in a bucket. Endpoint has no default, so that no host is ever contacted unasked.
type S3 struct {
	Endpoint     string        `yaml:"endpoint" required:"true"`
	Bucket       string        `yaml:"bucket" required:"true"`
	Prefix       string        `yaml:"prefix"`
	Region       string        `yaml:"region"`
	AccessKey    Secret        `yaml:"access_key"`
	SecretKey    Secret        `yaml:"secret_key"`
	InstanceRole bool          `yaml:"instance_role"`
	Uploads      int           `yaml:"uploads" default:"4" min:"1"`
	Timeout      time.Duration `yaml:"timeout" default:"15s" min:"1ms"`
	Encryption   string        `yaml:"encryption" default:"none" enum:"none,s3,kms"`
	KMSKeyID     string        `yaml:"kms_key_id"`
	// UnconditionalWrites leaves out If-None-Match, for a store that refuses it.
	UnconditionalWrites bool `yaml:"unconditional_writes"`
}

// The kinds of server-side encryption that a write can ask for.
const (
	EncryptionS3  = "s3"
	EncryptionKMS = "kms"
)

const (
	maxUploads = 64
	// maxPrefix leaves room for a name within S3's 1024 bytes.
	maxPrefix = 900
)

var bucketName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{1,61}[A-Za-z0-9]$`)

// Validate checks the keys, and trims the slashes of Endpoint and Prefix.
func (c *S3) Validate(s configfile.Section) error {
	c.Endpoint = strings.TrimRight(c.Endpoint, "/")
	c.Prefix = strings.Trim(c.Prefix, "/")
	isOdd := func(part string) bool { return part == "" || part == "." || part == ".." }
	switch {
	case !isEndpoint(c.Endpoint):
		return s.At("endpoint").Errorf("expected https://HOST or http://HOST, with an optional port and nothing else")
	case !bucketName.MatchString(c.Bucket):
		return s.At("bucket").Errorf("expected a bucket's bare name, 3 to 63 characters long; " +
			"a path goes in archive.s3.prefix")
	case len(c.Prefix) > maxPrefix || (c.Prefix != "" && slices.ContainsFunc(strings.Split(c.Prefix, "/"), isOdd)):
		return s.At("prefix").Errorf("expected a path of at most %d bytes, without //, . or .. in it", maxPrefix)
	case (c.AccessKey == "") != (c.SecretKey == ""):
		return s.At("secret_key").Errorf("access_key and secret_key go together")
	case c.InstanceRole && c.AccessKey != "":
		return s.At("instance_role").Errorf("give either keys or instance_role, not both")
	case c.KMSKeyID != "" && c.Encryption != EncryptionKMS:
		return s.At("kms_key_id").Errorf("needs encryption: kms")
	case c.Uploads > maxUploads:
		return s.At("uploads").Errorf("the most is %d", maxUploads)
	}
	return nil
}

// isEndpoint reports whether text is a scheme and a host, with no login, path or query.
func isEndpoint(text string) bool {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
		return false
	}
	return u.Hostname() != "" && strings.EqualFold(text, u.Scheme+"://"+u.Host)
}
