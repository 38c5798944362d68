package proxy

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

const clusterFile = "cluster"

// cluster is the upstream's settings, kept so that clients can be answered without it.
type cluster struct {
	Settings map[string]string `json:"settings"`
}

// reportedSettings come with every login; shownSettings must be asked for.
var (
	reportedSettings = []string{"server_version", "server_encoding", "integer_datetimes", "TimeZone"}
	shownSettings    = []string{"wal_segment_size", "wal_block_size", "data_directory_mode", "server_version_num", "wal_level"}
)

func readCluster(ctx context.Context, conn *pgclient.Conn) (*cluster, error) {
	c := &cluster{Settings: map[string]string{}}
	for _, name := range reportedSettings {
		c.Settings[name] = conn.ParameterStatus(name)
	}
	for _, name := range shownSettings {
		value, err := conn.Show(ctx, name)
		if err != nil {
			return nil, err
		}
		c.Settings[name] = value
	}
	return c, nil
}

func (c *cluster) layout(systemID uint64) (wal.Layout, error) {
	size, unit := c.Settings["wal_segment_size"], int64(1<<20)
	if strings.HasSuffix(size, "GB") {
		unit = 1 << 30
	}
	count, _ := strconv.ParseInt(strings.TrimRight(size, "MGB"), 10, 32) // Validate refuses the zero
	page, _ := strconv.ParseInt(c.Settings["wal_block_size"], 10, 32)
	layout := wal.Layout{SystemID: systemID, SegmentSize: count * unit, PageSize: page}
	if err := layout.Validate(); err != nil {
		return wal.Layout{}, fmt.Errorf("the upstream's settings are impossible: %w", err)
	}
	return layout, nil
}

// rememberCluster stores settings that have changed, as after a minor upgrade.
func (s *Server) rememberCluster(c *cluster) error {
	if old := s.cluster.Load(); old != nil && maps.Equal(old.Settings, c.Settings) {
		return nil
	}
	if err := disk.WriteRecord(s.dir, clusterFile, c); err != nil {
		return err
	}
	s.cluster.Store(c)
	s.logger.Info("learnt the upstream's settings", zap.String("server_version", c.Settings["server_version"]))
	return nil
}
