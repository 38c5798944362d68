package check

import (
	"context"

	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/lineage"
)

// proxyLog is what a check knows of the proxy's log. Of a proxy that is not running, that is only the cluster.
type proxyLog struct {
	lineage.Lineage
	client *consoleclient.Client // or nil
	wal    lineage.WAL
}

func (in *inspection) openLog(ctx context.Context) proxyLog {
	stopped := proxyLog{Lineage: lineage.Lineage{SystemID: in.stored.SystemID}}
	client, err := consoleclient.DialLocal(ctx, in.file.DataDir)
	if err != nil {
		return stopped
	}
	report, err := client.Report(ctx, "SHOW FENCE")
	if err != nil || in.stored.SystemID == 0 { // it has no log yet
		client.Close()
		return stopped
	}
	copyOfWAL := lineage.WAL{Layout: in.stored, Digest: client.Digest, Witness: client.Witness}
	return proxyLog{Lineage: report.Lineage, client: client, wal: copyOfWAL}
}

func (l proxyLog) close() {
	if l.client != nil {
		l.client.Close()
	}
}
