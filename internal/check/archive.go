package check

import (
	"context"
	"errors"
	"time"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/status"
)

// recentGap is how long a gap counts as an error. Nothing tells walproxy of the base backup that ends its harm.
const recentGap = 24 * time.Hour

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
		if time.Since(gap.Time) < recentGap {
			in.fail("the WAL from %s to %s was removed before this proxy archived it", gap.From, gap.To).
				fix("take a new base backup, unless another proxy archived it")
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
		in.warn("the bucket was not checked: %v", err)
	case errors.Is(err, archive.ErrNoArchive):
		in.ok("%s can be read, and holds no archive yet", store)
	case contents.SystemID == 0:
		in.fail("%s cannot be read: %v", store, err).
			fix("check the endpoint and the bucket, and allow s3:GetObject, s3:PutObject and s3:ListBucket")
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
	for _, hole := range contents.Holes {
		if live == nil || status.LSN(hole.From) < live.Archived { // later ones may be on their way
			in.warn("the archive lacks the WAL from %s to %s, so no recovery can pass it", hole.From, hole.To).
				fix("keep a base backup taken after that")
		}
	}
}
