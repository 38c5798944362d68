package store

import (
	"context"
	"fmt"
	"maps"
	"strconv"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

const clusterFile = "cluster"

// Cluster is the upstream's settings, kept so that clients can be answered without it.
type Cluster struct {
	Settings map[string]string `json:"settings"`
}

// reportedSettings come with every login; shownSettings must be asked for.
var (
	reportedSettings = []string{"server_version", "server_encoding", "integer_datetimes", "TimeZone"}
	shownSettings    = []string{
		"wal_segment_size", "wal_block_size", "data_directory_mode", "server_version_num", "wal_level",
	}
)

// ReadCluster asks an upstream for its settings.
func ReadCluster(ctx context.Context, conn *pgclient.Conn) (*Cluster, error) {
	c := &Cluster{Settings: map[string]string{}}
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

// ServerVersion is the upstream's server_version.
func (c *Cluster) ServerVersion() string { return c.Settings["server_version"] }

// Reported returns the settings that a client is told at login.
func (c *Cluster) Reported() map[string]string {
	reported := map[string]string{}
	for _, name := range reportedSettings {
		reported[name] = c.Settings[name]
	}
	return reported
}

// Layout returns the sizes of the cluster's WAL.
func (c *Cluster) Layout(systemID uint64) (wal.Layout, error) {
	// What does not parse is zero, which Validate refuses.
	segment, _ := config.ParseSize(c.Settings["wal_segment_size"])
	page, _ := strconv.ParseInt(c.Settings["wal_block_size"], 10, 32)
	layout := wal.Layout{SystemID: systemID, SegmentSize: int64(segment), PageSize: page}
	if err := layout.Validate(); err != nil {
		return wal.Layout{}, fmt.Errorf("the upstream's settings are impossible: %w", err)
	}
	return layout, nil
}

// Cluster returns the upstream's settings. It may be nil until CanServe.
func (s *Store) Cluster() *Cluster { return s.cluster.Load() }

func (s *Store) loadCluster() {
	var stored Cluster
	if err := disk.ReadRecord(s.Dir, clusterFile, &stored); err != nil {
		s.logger.Error("clients must wait until the upstream has been reached again", zap.Error(err))
		return
	}
	s.cluster.Store(&stored)
}

// RememberCluster stores settings that have changed, as after a minor upgrade.
func (s *Store) RememberCluster(c *Cluster) error {
	if err := s.markName(); err != nil {
		return err
	}
	if old := s.cluster.Load(); old != nil && maps.Equal(old.Settings, c.Settings) {
		return nil
	}
	if err := disk.WriteRecord(s.Dir, clusterFile, c); err != nil {
		return err
	}
	s.cluster.Store(c)
	s.logger.Info("learnt the upstream's settings", zap.String("server_version", c.ServerVersion()))
	return nil
}

// markName must come before a log is created, or the directory would pass for an earlier release's.
func (s *Store) markName() error {
	isMarked, err := disk.Exists(s.Dir, config.NameMarker)
	if err != nil || isMarked || s.keepsEarlierName {
		return err
	}
	return disk.WriteFile(s.Dir, config.NameMarker, nil)
}
