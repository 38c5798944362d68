package check

import (
	"context"
	"errors"
	"time"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/pgdata"
	"github.com/walproxy/walproxy/internal/status"
)

// recentGap is how long a gap counts as an error. Nothing tells walproxy of the base backup that ends its harm.
const recentGap = 24 * time.Hour

// inspectArchive checks a file that has only an archive section, as for `walproxy restore`.
func inspectArchive(ctx context.Context, path string) (*Findings, error) {
	settings, err := config.LoadArchive(path)
	if err != nil {
		return nil, err
	}
	if settings.S3 == nil {
		return nil, errors.New(path + " has only an archive section, and no archive.s3 to check")
	}
	in := &inspection{Findings: &Findings{topic: "config"}, file: &config.Run{Archive: settings}}
	in.ok("%s is valid, and has only an archive section", path)
	in.stored.SystemID, _ = pgdata.SystemID(".") // zero outside a data directory
	in.topic = "archive"
	ctx, cancel := context.WithTimeout(ctx, topicTimeout)
	defer cancel()
	checkBucket(ctx, in, nil)
	return in.Findings, nil
}

func checkArchive(ctx context.Context, in *inspection) {
	if !in.file.Archive.Enabled() {
		return
	}
	var live *status.Archive
	if in.running {
		live = checkArchiver(ctx, in)
	} else if in.file.Archive.S3 == nil {
		in.ok("archive.command is set; it is tried only by a running proxy")
	}
	if in.file.Archive.S3 != nil {
		checkBucket(ctx, in, live)
	}
}

func checkArchiver(ctx context.Context, in *inspection) *status.Archive {
	var doc status.Proxy
	client, err := consoleclient.DialLocal(ctx, in.file.DataDir)
	if err == nil {
		defer client.Close()
		doc, _, err = client.Status(ctx)
	}
	live := doc.Archive
	switch {
	case err != nil:
		in.warn("the running proxy was not asked: %v", err)
		return nil
	case live == nil:
		in.fail("the running proxy does not archive").fix("reload it, and read its log")
		return nil
	case live.Error != "":
		in.fail("archiving fails, and %s of WAL waits: %s", config.Size(live.LagBytes), live.Error).
			fix("mend it before that reaches buffer.max_size, %s", in.file.Buffer.MaxSize)
	case live.LagBytes > uint64(in.file.Buffer.MaxSize)/2:
		in.warn("%s of WAL waits to be archived, over half of buffer.max_size", config.Size(live.LagBytes)).
			fix("speed up the archive, or raise buffer.max_size")
	default:
		in.ok("WAL is archived up to %s", live.Archived)
	}
	for _, gap := range live.Gaps {
		if gap.State != status.GapFilling && time.Since(gap.Time) < recentGap {
			in.fail("the WAL from %s to %s is missing, and this proxy could not fill it in", gap.From, gap.To).
				fix("start a server that has it, or take a new base backup")
		}
	}
	for _, fault := range live.Corrupt {
		in.fail("%s", fault).fix("put a good copy in its place, or rebuild the standbys that need it")
	}
	return live
}

func checkBucket(ctx context.Context, in *inspection, live *status.Archive) {
	store, err := archive.NewStore(in.file.Archive.S3)
	if err != nil && live != nil { // the proxy has them from its own environment
		in.warn("the bucket was not checked: %v", err)
		return
	} else if err != nil {
		in.fail("%v", err)
		return
	}
	systemID := in.stored.SystemID
	if systemID == 0 && in.primary != nil {
		systemID = in.primary.SystemID
	}
	store = store.For(systemID)
	contents, err := store.List(ctx)
	switch {
	case errors.Is(err, archive.ErrWhichCluster):
		in.warn("the bucket was not checked: %v", err).
			fix("check a proxy's file while its upstream is up, and any other in the server's data directory")
		return
	case errors.Is(err, archive.ErrNoArchive):
		in.ok("%s can be read, and holds no archive yet", store)
	case contents.SystemID == 0:
		in.fail("%s cannot be read: %v", store, err).
			fix("check the endpoint and the bucket, and allow s3:GetObject, s3:PutObject and s3:ListBucket")
		return
	case systemID != 0 && contents.SystemID != systemID:
		in.fail("%s belongs to another cluster: its system id is %d and not %d", store, contents.SystemID, systemID).
			fix("give each cluster its own archive.s3.prefix")
		return
	case err != nil:
		in.warn("%s was listed only in part: %v", store, err)
	case contents.Segments == 0:
		in.ok("%s belongs to this cluster, and holds no segments yet", store)
	default:
		in.ok("%s holds %d segments, from %s to %s", store, contents.Segments, contents.First, contents.Last)
	}
	checkWrite(ctx, in, store)
	for _, hole := range contents.Holes {
		if live == nil || status.LSN(hole.From) < live.Archived { // later ones may be on their way
			in.warn("the archive lacks the WAL from %s to %s, so no recovery can pass it", hole.From, hole.To).
				fix("keep a base backup taken after that")
		}
	}
}

func checkWrite(ctx context.Context, in *inspection, store *archive.Store) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), topicTimeout) // a long listing has used up ctx
	defer cancel()
	left, err := store.TryWrite(ctx)
	switch {
	case archive.IsDenied(err) && in.file.DataDir == "":
		in.warn("%s cannot be written, which is enough for `walproxy restore` but not for a proxy: %v", store, err)
	case archive.IsDenied(err):
		in.fail("%s cannot be written: %v", store, err).
			fix("allow s3:PutObject, and set archive.s3.encryption as the bucket's policy demands")
	case err != nil:
		in.fail("%s cannot be written: %v", store, err)
	case left != "":
		in.warn("the store does not verify checksums, and kept a trial write").fix("delete %s", left)
	default:
		in.ok("%s takes writes", store)
	}
	if in.file.Archive.S3.UnconditionalWrites {
		in.warn("with archive.s3.unconditional_writes, two proxies can replace each other's objects").
			fix("give each proxy its own archive.s3.prefix")
	}
}
