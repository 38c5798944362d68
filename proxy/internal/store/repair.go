package store

import (
	"fmt"
	"strconv"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// MendCluster replaces a damaged cluster file. It guesses from the WAL what
// clients must be told, so that they can be served with the upstream gone.
func (s *Store) MendCluster(with buffer.RepairOptions) error {
	damage := disk.ReadRecord(s.Dir, clusterFile, new(Cluster))
	if !disk.IsDamage(damage) {
		return damage
	}
	layout, version := s.describeWAL()
	if version == 0 {
		with.Report(damage, "Clients must wait until the proxy has reached its upstream again.")
		return with.Aside.Move(clusterFile)
	}
	with.Report(damage, "Rebuilt it from the WAL. The upstream's own settings replace it once that is reached.")
	if err := with.Aside.Copy(clusterFile); err != nil {
		return err
	}
	return disk.WriteRecord(s.Dir, clusterFile, Cluster{Settings: map[string]string{
		"server_version":      fmt.Sprint(version, ".0"),
		"server_version_num":  strconv.Itoa(version * 10000),
		"wal_segment_size":    config.Size(layout.SegmentSize).String(),
		"wal_block_size":      strconv.FormatInt(layout.PageSize, 10),
		"server_encoding":     "UTF8",
		"integer_datetimes":   "on",
		"TimeZone":            "UTC",
		"data_directory_mode": "0700",
		"wal_level":           "replica",
	}})
}

// describeWAL reads the first segment header that makes sense. The version is zero if none does.
func (s *Store) describeWAL() (layout wal.Layout, version int) {
	names, _ := s.Dir.List("wal") // the log has just been opened
	header := make([]byte, wal.LongHeaderSize)
	for _, name := range names {
		file, err := s.Dir.Open("wal/"+name, disk.Read)
		if err != nil {
			continue
		}
		n, _ := file.ReadAt(header, 0) // a short header does not parse
		file.Close()
		if layout, err := wal.ReadLayout(header[:n]); err == nil && wal.MajorVersion(header) != 0 {
			return layout, wal.MajorVersion(header)
		}
	}
	return wal.Layout{}, 0
}
